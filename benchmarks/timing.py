"""Side-by-side timing."""

import math
import re
import statistics
import time
import timeit
from collections.abc import Callable, Mapping
from pathlib import Path


def interleave(
    calls: Mapping[str, Callable[[], object]],
    rounds: int = 15,
    pause: float = 0,
    burst: float = 0.02,
) -> dict[str, float]:
    """The median seconds per call. The contenders take turns, so that noise hits all alike.

    A turn lasts `burst` seconds. With several threads, `pause` has to outlast the last
    contender's spinning ones.
    """
    counts = {}
    for name, call in calls.items():
        call()
        counts[name] = math.ceil(burst / timeit.timeit(call, number=1))
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(pause)
            # Refills the caches.
            timeit.timeit(call, number=counts[name])
            seconds[name].append(timeit.timeit(call, number=counts[name]) / counts[name])
    return {name: statistics.median(times) for name, times in seconds.items()}


def describe_cpu() -> str:
    info = Path("/proc/cpuinfo").read_text()
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", info, re.MULTILINE))
    vnni = "with" if "vnni" in fields["flags"] else "no"
    family = f"family {fields['cpu family']}, model {fields['model']}"
    return f"{fields['model name']} ({family}, {vnni} VNNI)"
