"""The time of some work, its memory that cannot be paged out, and its temporary files."""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

SAMPLING_SECONDS = 0.2


@dataclass
class Cost:
    """The sizes are the peaks of the whole process, in bytes."""

    seconds: float = 0
    memory: int = 0
    files: int = 0

    def __str__(self) -> str:
        return (
            f"{self.seconds:.0f} s, {self.memory / 1e9:.2f} GB, {self.files / 1e9:.2f} GB of files"
        )

    def sample(self) -> None:
        status = Path("/proc/self/status").read_text()
        kilobytes = re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status)
        self.memory = max(self.memory, 1024 * sum(map(int, kilobytes)))
        maps = Path("/proc/self/maps").read_text()
        spans = re.findall(r"^(\w+)-(\w+) .*/quantopt\S* \(deleted\)$", maps, re.MULTILINE)
        self.files = max(self.files, sum(int(end, 16) - int(start, 16) for start, end in spans))


@contextmanager
def watch() -> Iterator[Cost]:
    cost, is_done, start = Cost(), threading.Event(), time.perf_counter()

    def keep_sampling() -> None:
        while not is_done.wait(SAMPLING_SECONDS):
            cost.sample()

    thread = threading.Thread(target=keep_sampling)
    thread.start()
    try:
        yield cost
    finally:
        cost.seconds = time.perf_counter() - start
        is_done.set()
        thread.join()
