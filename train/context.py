"""The execution context of a run: its device, precision and rank among torchrun's processes."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import distributed

from fieldshot.runtime.base.errors import FieldshotError

DTYPES_BY_PRECISION = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class TrainingContext:
    """This process's device and rank."""

    device: torch.device
    rank: int = 0
    process_count: int = 1

    @property
    def is_main_process(self) -> bool:
        """Whether this is rank 0, the only process that validates, logs and writes files."""
        return self.rank == 0

    def select_fastest_precision(self) -> str:
        """Return the fastest precision that the device supports natively: bf16, fp16 or fp32."""
        if self.device.type == "cuda":
            return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
        # Emulated bfloat16 is slower than FP32.
        return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"


@contextmanager
def open_training_context(device: str) -> Iterator[TrainingContext]:
    """Select `device` (auto, cpu or cuda) and, under torchrun, join the process group."""
    if device not in ("auto", "cpu", "cuda"):
        raise FieldshotError(f"device must be auto, cpu or cuda, not {device!r}")
    if device == "cuda" and not torch.cuda.is_available():
        raise FieldshotError("device is 'cuda', but torch finds no CUDA device")
    torch_device = torch.device("cpu")
    if device != "cpu" and torch.cuda.is_available():
        torch_device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(torch_device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield TrainingContext(torch_device)
        return
    distributed.init_process_group("nccl" if torch_device.type == "cuda" else "gloo")
    try:
        yield TrainingContext(torch_device, distributed.get_rank(), distributed.get_world_size())
        # No process may exit before rank 0 has saved: if one failed, torchrun would kill them all.
        distributed.barrier()
    finally:
        # DistributedDataParallel keeps the group's threads alive until it is collected, and they
        # abort the interpreter at shutdown.
        gc.collect()
        distributed.destroy_process_group()
