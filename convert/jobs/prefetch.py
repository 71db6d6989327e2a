"""A sweep downloads the next job's model while it converts this one's."""

from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress

from convert.artifact.recipe import Recipe
from convert.config.jobs import Job
from convert.config.settings import Settings
from convert.console.progress import Progress
from convert.stages.download import fetch_all


class Prefetcher:
    """It only fills the cache. Each job still does all its own work, so it meets and reports any fault here."""

    def __init__(self, jobs: list[Job]) -> None:
        self._jobs, self._thread, self._is_closed = jobs, ThreadPoolExecutor(1), False
        self._downloads: dict[int, tuple[Future[None], int]] = {}
        self._received = [0] * len(jobs)

    def wait_for(self, number: int) -> None:
        if number == 0:
            self._queue(number)
        self._queue(number + 1)
        download, size = self._downloads.get(number, (None, 0))
        if download and not download.done():
            with Progress().stage("download", size) as advance:
                shown = 0
                while wait([download], timeout=0.2).not_done:
                    received = self._received[number]
                    advance(received - shown)
                    shown = received

    def close(self) -> None:
        self._is_closed = True
        self._thread.shutdown(wait=False, cancel_futures=True)
        wait([download for download, _ in self._downloads.values() if download.running()], timeout=1)

    def _queue(self, number: int) -> None:
        def receive(amount: int) -> None:
            if self._is_closed:
                raise CancelledError
            self._received[number] += amount

        settings = self._jobs[number].settings if number < len(self._jobs) else None
        with suppress(Exception):  # The next job's fault must not end this one.
            if settings and (recipe := _worth_downloading(settings)):
                size = recipe.download_size()
                self._downloads[number] = self._thread.submit(fetch_all, recipe, receive), size


def _worth_downloading(settings: Settings) -> Recipe | None:
    """Raises what the job would refuse before its download."""
    recipe = Recipe(settings, in_sweep=True)
    with closing(recipe.digests):
        if settings.dry_run or recipe.earlier_destinations() or not recipe.source.is_absent:
            return None
        from convert.model.devices import choose_device
        from convert.pipeline import preview

        choose_device(settings.device)
        preview(recipe, Progress(is_shown=False))
    return recipe
