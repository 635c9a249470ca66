"""A training run's progress, and the file from which a broken run goes on."""

import json
from dataclasses import asdict, dataclass, field
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from rankloop.core.errors import InputError
from rankloop.core.files import atomic_file
from rankloop.sessions.learning.parts import Task


@dataclass
class Progress:
    network: nn.Module
    optimiser: torch.optim.Optimizer
    curve: list[tuple[float, float]] = field(default_factory=list)
    """The training and validation loss of each finished round."""
    best: dict[str, Tensor] = field(default_factory=dict)

    @property
    def best_round(self) -> int:
        return int(np.argmin([loss for _, loss in self.curve]))

    def save(self, path: Path) -> None:
        parts = {"now": self.network.state_dict(), "best": self.best}
        parts |= {str(n): state for n, state in self.optimiser.state_dict()["state"].items()}
        tensors = {f"{part}/{n}": t.cpu() for part, each in parts.items() for n, t in each.items()}
        with atomic_file(path) as draft:
            save_file(tensors, draft, {"curve": json.dumps(self.curve)})

    def resume(self, path: Path) -> None:
        parts: dict[str, dict[str, Any]] = {}
        try:
            with safe_open(path, "pt") as file:
                self.curve = [tuple(each) for each in json.loads(file.metadata()["curve"])]
                for key in file.keys():  # noqa: SIM118
                    part, _, name = key.partition("/")
                    parts.setdefault(part, {})[name] = file.get_tensor(key).clone()
        except SafetensorError as error:
            raise InputError(
                f"The checkpoint {path} is damaged. Delete it to start anew."
            ) from error
        self.network.load_state_dict(parts.pop("now"))
        self.best = parts.pop("best")
        state = {int(number): tensors for number, tensors in parts.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})


def checkpoint_of(task: Task) -> Path | None:
    """Named after all that the run depends on, so that no other run can take it up."""
    if task.checkpoints is None:
        return None
    digest = blake2b(json.dumps([asdict(task.settings), task.seed]).encode(), digest_size=8)
    for sample in filter(None, (task.train, task.valid)):
        log = sample.log
        texts = (
            t for each in (log.queries, log.titles, log.bodies) for t in (each.tokens, each.offsets)
        )
        sessions = (sample.sessions, log.session_offsets, log.users, log.topics, log.previous)
        for array in (
            *sessions,
            log.word_hashes,
            *texts,
            log.asked,
            log.offsets,
            log.shown,
            log.clicks,
        ):
            digest.update(np.ascontiguousarray(array).data)
    return task.checkpoints / f"{task.name}-{digest.hexdigest()}.safetensors"
