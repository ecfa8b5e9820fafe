"""Generating text over HTTP: one path for all requests, and a shape for each of OpenAI's routes."""
