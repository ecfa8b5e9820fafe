"""Run artifacts on an NVIDIA GPU. Only `cupy_driver` imports CuPy, and only when it is needed."""
