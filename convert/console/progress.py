"""Times the stages, and shows them: a bar on a terminal, plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from convert.console.text import say

Advance = Callable[[int], None]


class Progress:
    def __init__(self) -> None:
        self._started = time.perf_counter()
        self._seconds: dict[str, float] = {}

    def seconds(self) -> dict[str, float]:
        return self._seconds | {"total": time.perf_counter() - self._started}

    @contextmanager
    def stage(self, name: str, total: int | None = None) -> Iterator[Advance]:
        started = time.perf_counter()
        with _bar(name, total) if sys.stderr.isatty() else _line(name) as advance:
            yield advance
        self._seconds[name] = self._seconds.get(name, 0) + time.perf_counter() - started


@contextmanager
def _line(name: str) -> Iterator[Advance]:
    say(f"{name}...")
    yield lambda _: None


@contextmanager
def _bar(name: str, total: int | None) -> Iterator[Advance]:
    from rich.console import Console
    from rich.progress import Progress as Bars

    with Bars(console=Console(stderr=True), transient=True, redirect_stdout=False, refresh_per_second=5) as bars:
        task = bars.add_task(name, total=total)
        yield lambda amount: bars.advance(task, amount)
