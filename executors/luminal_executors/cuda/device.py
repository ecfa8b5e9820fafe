"""One GPU, and the memory that its models share."""

from luminal_executors.cuda.driver import Driver


class CudaDevice:
    def __init__(self, driver: Driver, *, exact_buckets: bool = False) -> None:
        self.identity = driver.identity
