"""Questions about the log, whose answers are kept until the log changes."""

import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from rankloop.online.events import EventFolder
from rankloop.online.events.store import parts
from rankloop.server.background import Background

T = TypeVar("T")
_ANSWERS_KEPT = 32


class Questions:
    """Asks them in another process, one at a time, and not twice of one state."""

    def __init__(self, folder: EventFolder, process: Background) -> None:
        self._folder, self._process, self._lock = folder, process, threading.Lock()
        self._answers: dict[str, tuple[float, object, Any]] = {}

    def ask(self, job: Callable[..., T], *arguments: Any) -> T:
        """The answer covers every record that was on disk at the call."""
        asked, question = time.monotonic(), repr((job, arguments))
        with self._lock:
            begun, state = time.monotonic(), parts.state(self._folder)
            known = self._answers.pop(question, None)
            if known is None or (known[0] < asked and known[1] != state):
                known = begun, state, self._process.submit(job, self._folder, *arguments).result()
            self._answers[question] = known
            if len(self._answers) > _ANSWERS_KEPT:
                del self._answers[next(iter(self._answers))]
            return known[2]
