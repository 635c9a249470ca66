"""Where a network runs."""

import torch

from rankloop.core.errors import InputError


def choose_device(name: str) -> torch.device:
    """`auto` is a CUDA GPU when there is one."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"PyTorch cannot use the device {name!r} here. Give --param device=cpu instead."
        ) from error
