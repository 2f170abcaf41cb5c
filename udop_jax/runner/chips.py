"""Accelerators, by their makers' data sheets, and the names of pods of them."""

import dataclasses
import os
import re
from typing import Self

from udop_jax.errors import UdopError

GPU_MEMORY_SHARE = 0.9
"""What `udop train` lets JAX take. The driver, NCCL and cuDNN need the rest."""


@dataclasses.dataclass(frozen=True)
class Chip:
    """One JAX device. `tflops` is its dense peak in `dtype`; `kind` matches its `device_kind`."""

    name: str
    kind: str
    gibibytes: int
    tflops: float
    dtype: str = "bfloat16"
    cores: int = 1  # What a TPU slice's name counts for each device.

    @property
    def platform(self) -> str:
        return "tpu" if self.kind.startswith("TPU") else "gpu"

    def peak_tflops(self, dtype: str) -> float | None:
        """Exact float32 is many times slower than a chip's bfloat16."""
        return self.tflops if dtype == self.dtype else None

    @property
    def usable_bytes(self) -> float:
        return self.gibibytes * 2**30 * (GPU_MEMORY_SHARE if self.platform == "gpu" else 0.97)


CHIPS = (
    Chip("V100-32GB", "V100.*32GB", 32, 15.7, "float32"),
    Chip("V100-16GB", "V100", 16, 15.7, "float32"),
    Chip("T4", r"\bT4", 15, 8.1, "float32"),
    Chip("L4", r"\bL4\b", 22, 121),
    Chip("L40S", "L40S", 45, 362),
    Chip("A100-80GB", "A100.*80GB", 80, 312),
    Chip("A100-40GB", r"A100\b", 40, 312),
    Chip("H100-PCIe", "H100 PCIe", 80, 756),
    Chip("H100", "H100 80GB", 80, 989),
    Chip("H200", "H200$", 140, 989),
    Chip("B200", r"\bB200", 179, 2250),
    Chip("v3", "TPU v3", 16, 61.5),
    Chip("v4", "TPU v4$", 32, 275, cores=2),
    Chip("v5e", "TPU v5( lite|e)", 16, 197),
    Chip("v5p", "TPU v5p?$", 95, 459, cores=2),
    Chip("v6e", "TPU v6( lite|e)", 32, 918),
)

MAX_DEVICES = 1024


def claim_gpu_memory() -> None:
    """Before JAX is used, and unless the user has chosen. JAX refuses to have both names set."""
    if "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ:
        os.environ.setdefault("XLA_CLIENT_MEM_FRACTION", str(GPU_MEMORY_SHARE))


def chip_of(device_kind: str) -> Chip | None:
    return next((chip for chip in CHIPS if re.search(chip.kind, device_kind)), None)


@dataclasses.dataclass(frozen=True)
class Pod:
    chip: Chip
    devices: int

    @classmethod
    def named(cls, name: str) -> Self:
        """Such as `16xA100-40GB`, `H100`, or Google's `v5e-256`."""
        plain = name.strip().lower().replace("v5litepod", "v5e")
        tpu = re.fullmatch(r"(?:tpu[ -]?)?(v\d[a-z]?)-(\d+)", plain)
        gpu = re.fullmatch(r"(?:(\d+)\s*[x\u00d7* ]\s*)?(.*)", plain, re.DOTALL)
        assert gpu
        kind, count = tpu.groups() if tpu else (gpu[2].replace(" ", "-"), gpu[1] or 1)
        chip = next((chip for chip in CHIPS if chip.name.lower() == kind), None)
        if chip is None:
            known = ", ".join(chip.name for chip in CHIPS)
            raise UdopError(
                f"'{name}' is no pod such as 8xA100-40GB or v5e-256; the chips are {known}"
            )
        devices, odd = divmod(int(count), chip.cores if tpu else 1)
        if odd or not 1 <= devices <= MAX_DEVICES:
            raise UdopError(f"{name}: a pod has from 1 to {MAX_DEVICES} whole chips")
        return cls(chip, devices)

    def __str__(self) -> str:
        return f"{self.devices} x {self.chip.name}"
