"""Deployments, compile jobs, queues, batching, and the pools of executors."""
