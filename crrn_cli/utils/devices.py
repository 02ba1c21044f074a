"""Where a network runs, and in what precision."""

import ctypes
import platform
from dataclasses import dataclass

import torch
from torch import nn

from crrn_cli.errors import CrrnError
from crrn_cli.utils.progress import SILENT, Reporter

CORE_FLOPS, BFLOAT16_SPEED_UP = 60e9, 2.5  # what one core of a recent CPU sustains in a network


@dataclass(frozen=True)
class Hardware:
    """What the planner knows about the machine."""

    device: str  # "cpu", "cuda" or "mps"
    bfloat16: bool
    threads: int
    processes: int

    @classmethod
    def of(cls, device: torch.device, processes: int) -> "Hardware":
        return cls(device.type, has_fast_bfloat16(device), torch.get_num_threads(), processes)

    @property
    def flops(self) -> float:
        """A nominal speed for the CPU. A measured one would make two plans for one run differ."""
        return CORE_FLOPS * self.threads * self.processes * (BFLOAT16_SPEED_UP if self.bfloat16 else 1)


def _has_kernels(device: str) -> bool:
    """torch finds any GPU that the driver knows, but each build runs on only some."""
    try:
        torch.ones(1, device=device).add_(1).item()
    except RuntimeError as error:
        return "no kernel image" not in str(error)
    return True


def choose_device(name: str, reporter: Reporter = SILENT) -> torch.device:
    asked = name
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    kind, _, index = name.partition(":")
    counts = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if not (index or "0").isdecimal() or int(index or 0) >= counts.get(kind, 0):
        raise CrrnError(f"--device {name}: this machine has no such device. Use auto, cpu, cuda, cuda:N or mps.")
    if kind == "cuda" and not _has_kernels(name):
        cause = f"This build of torch has no kernels for the {torch.cuda.get_device_name(name)}"
        if asked != "auto":
            raise CrrnError(f"{cause}. Install one that has, or pass --device cpu.")
        reporter.note(f"{cause}, so the CPU is used.")
        name = "cpu"
    return torch.device(name)


def lay_out[M: nn.Module](network: M, kind: str) -> M:
    """In the memory layout for training on that kind of device."""
    if kind != "mps":
        return network.to(memory_format=torch.channels_last)
    # There, torch before mid-2026 gets BatchNorm's gradients wrong in channels_last. Crops arrive in that layout.
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    return network


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's buffers to the system: faulting them in again costs 40%."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for parameter in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(parameter, 1 << 30)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is slower than float32, so only native support counts."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if device.type == "mps":
        return torch.backends.mps.is_macos_or_newer(14, 0)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def autocast(device: torch.device, enabled: bool) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled)
