"""Time the stages and show them: a bar on a terminal, plain lines in a log."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from convert.console.text import say

type Advance = Callable[[int], None]


def end_abandoned_bar() -> None:
    """End the line of a bar whose process was killed, and show the cursor that it hid."""
    if sys.stderr.isatty():
        from rich.console import Console

        console = Console(stderr=True)
        console.line()
        console.show_cursor()


class Progress:
    """The progress of one job. Two stages may run at once, each in its own thread."""

    def __init__(self, is_shown: bool = True) -> None:
        self._started = time.perf_counter()
        self._lock = threading.Lock()
        self._is_shown = is_shown
        self._seconds: dict[str, float] = {}
        self._bars: Any = None

    def seconds(self) -> dict[str, float]:
        """Return the time of each stage, and the total so far."""
        return self._seconds | {"total": time.perf_counter() - self._started}

    @contextmanager
    def stage(self, name: str, total: int | None = None) -> Iterator[Advance]:
        """Time and show a stage. Yields a function that advances its bar towards `total`."""
        started = time.perf_counter()
        if self._is_shown and sys.stderr.isatty():
            display = self._bar(name, total)
        else:
            display = self._line(name)
        with display as advance:
            yield advance
        self._seconds[name] = self._seconds.get(name, 0) + time.perf_counter() - started

    @contextmanager
    def _line(self, name: str) -> Iterator[Advance]:
        if self._is_shown:
            with self._lock:
                say(f"{name}...")
        yield lambda _: None

    @contextmanager
    def _bar(self, name: str, total: int | None) -> Iterator[Advance]:
        from rich.console import Console
        from rich.progress import Progress as Bars

        with self._lock:
            if not self._bars or not self._bars.tasks:
                self._bars = Bars(
                    console=Console(stderr=True), transient=True, redirect_stdout=False, refresh_per_second=5
                )
                self._bars.start()
            task = self._bars.add_task(name, total=total)
        try:
            yield lambda amount: self._bars.advance(task, amount)
        finally:
            with self._lock:
                self._bars.remove_task(task)
                if not self._bars.tasks:
                    self._bars.stop()
