"""Runs one kernel's text on arrays, with no executor."""

import tempfile
from pathlib import Path

import numpy as np


def run_kernel(driver, text, arrays, name="probe", blocks=(1, 1), threads=32, shared_bytes=0):
    """The arrays as the kernel leaves them. It takes a pointer to each."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, f"{name}.cu")
        source.write_text(text)
        kernel = driver.load(name, source.with_suffix(".cubin"), source, shared_bytes)
    spans = [driver.allocate(array.nbytes) for array in arrays]
    results = [driver.pin(array.nbytes) for array in arrays]
    for span, array in zip(spans, arrays, strict=True):
        pinned = driver.pin(array.nbytes)
        pinned[:] = np.frombuffer(array.tobytes(), np.uint8)
        driver.upload(span, pinned)
    driver.launch(kernel, blocks, threads, spans)
    for span, result in zip(spans, results, strict=True):
        driver.download(result, span)
    driver.synchronize()
    for span in spans:
        driver.free(span)
    return [x.view(like.dtype).reshape(like.shape) for x, like in zip(results, arrays, strict=True)]
