"""How fast a job could be, at this machine's measured rates of arithmetic and reading."""

import time
from dataclasses import dataclass

import numpy as np

CORES = 2
READ_BYTES = 2**18  # at a time, so that the copy stays in a core's own cache
SQUARE = 3000  # rows of the matrices whose product gives the rate of arithmetic


@dataclass(frozen=True)
class Ceiling:
    read_seconds: float  # of the whole file, on all cores
    flops: dict[str, float]  # in a second, by the precision

    @classmethod
    def of(cls, path):
        flops = {precision: _gemm_rate(precision) for precision in ("float32", "float64")}
        return cls(_best_time(lambda: read(path)) / CORES, flops)

    def __str__(self):
        rates = ", ".join(f"{rate / 1e9:.0f} GFLOP/s in {name}" for name, rate in self.flops.items())
        return f"One plain read takes {self.read_seconds:.2f} s. GEMM gives {rates}."

    def distance(self, record):
        """How many times as long a job took as one read or its own flops need, whichever is longer."""
        limits = {"read": self.read_seconds, "flops": record["flops"] / self.flops[record["precision"]]}
        name = max(limits, key=limits.get)
        return f"{record['seconds']['total'] / limits[name]:.1f}x {name}"


def read(path):
    buffer = bytearray(READ_BYTES)
    with open(path, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def _gemm_rate(precision):
    left, right = np.ones((2, SQUARE, SQUARE), precision)  # the same array twice would run SYRK
    return 2 * SQUARE**3 / _best_time(lambda: left @ right)


def _best_time(work):
    times = []
    for _ in range(3):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)
