"""The GPU types that code can be made for. Rates are the makers' own, without sparsity."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    name: str
    """As `--device` takes it. In capitals, it is Ray's accelerator type."""
    capability: int
    """90 stands for sm_90."""
    memory_gb: int
    bytes_per_ns: int
    float_tflops: float
    half_tflops: float
    """On tensor cores. tf32 has half this rate, and int8 twice."""
    processors: int
    resident_threads: int
    """On one multiprocessor, as is `shared_kib`."""
    shared_kib: int
    l2_mib: int

    @property
    def architecture(self) -> str:
        return f"sm_{self.capability}"

    @property
    def block_shared_bytes(self) -> int:
        """The most for one block. From sm_80 on, the driver keeps 1 KiB for itself."""
        return 1024 * (self.shared_kib - (self.capability >= 80))


GPUS: Mapping[str, Gpu] = {
    gpu.name: gpu
    for gpu in (
        Gpu("t4", 75, 16, 320, 8.1, 65, 40, 1024, 64, 4),
        Gpu("a10g", 86, 24, 600, 31.5, 70, 80, 1536, 100, 6),
        Gpu("l4", 89, 24, 300, 30.3, 121, 58, 1536, 100, 48),
        Gpu("l40s", 89, 48, 864, 91.6, 362, 142, 1536, 100, 96),
        Gpu("a100", 80, 80, 2039, 19.5, 312, 108, 2048, 164, 40),
        Gpu("h100", 90, 80, 3350, 67, 989, 132, 2048, 228, 50),
        Gpu("h200", 90, 141, 4800, 67, 989, 132, 2048, 228, 50),
        Gpu("b200", 100, 180, 7700, 75, 2250, 148, 2048, 228, 126),
    )
}
