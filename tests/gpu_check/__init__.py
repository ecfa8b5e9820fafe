"""All that only a real GPU can show: `make gpu-bundle` prepares it, and `make gpu-check` runs it.

Only `preparing` and the tests use the compiler. The rest needs NumPy, CuPy, PyTorch and the
executors, so that it runs on a machine where nothing can be installed.
"""
