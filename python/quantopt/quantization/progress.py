"""Progress bars, which show on a terminal only."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

from .. import _core

T = TypeVar("T")


def track(items: Iterable[T], step: str = "Calibrate") -> Iterator[T]:
    with tqdm(items, desc=step, disable=None, leave=False) as bar:
        yield from bar


@contextmanager
def show_step(step: str) -> Iterator[None]:
    """Names a step that cannot tell how far it has come."""
    with tqdm(desc=step, bar_format="{desc}...", disable=None, leave=False):
        yield


@contextmanager
def show_steps() -> Iterator[None]:
    """Follows the native work on this thread, which also lets Ctrl-C stop it."""
    with tqdm(disable=None, leave=False) as bar:

        def update(step: str, done: int, total: int) -> None:
            bar.n, bar.total = done, total or None
            bar.bar_format = None if total else "{desc}{elapsed}"
            bar.set_description(step)

        _core.set_progress(update)
        try:
            yield
        finally:
            _core.set_progress(None)
