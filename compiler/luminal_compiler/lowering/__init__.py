"""Stages 3 and 4: cut terms into kernels of the tile IR, and plan their order and memory."""
