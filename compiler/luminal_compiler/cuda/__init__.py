"""The CUDA back end: schedules for a GPU, the printer, and NVRTC."""
