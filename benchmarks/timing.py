"""How the benchmarks measure time. It is CPU time, which other processes disturb least."""

import gc
import time
from collections.abc import Callable


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def least_seconds(*jobs: Callable[[], object], rounds: int = 3) -> list[float]:
    """The least time of each job. The jobs take turns, so that all meet the same load."""
    least = [float("inf")] * len(jobs)
    for _ in range(rounds):
        for index, job in enumerate(jobs):
            gc.collect()
            least[index] = min(least[index], seconds(job))
    return least
