"""Make the bundle. This takes the whole project and NVRTC, but no GPU."""
