"""How long jobs tell their progress without printing."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[float], None]
Listener = Callable[[str, float | None], AbstractContextManager[Advance]]


def _silent(title: str, total: float | None) -> AbstractContextManager[Advance]:
    return nullcontext(lambda steps: None)


_listener: ContextVar[Listener] = ContextVar("progress_listener", default=_silent)


def track(title: str, total: float | None = None) -> AbstractContextManager[Advance]:
    """Mark a step of a job: `with track("Reading", total=n) as advance: advance(1)`."""
    return _listener.get()(title, total)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send the progress of everything inside the block to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
