"""Stages 1 to 3: simplify a graph, find what equals it with egglog, and extract the cheapest."""
