"""A progress bar on standard error; in a log file, a line a minute."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

LOG_SECONDS = 60


class Progress:
    def __init__(self, bar: bars.Progress, wanted: bool) -> None:
        self._bar, self._wanted = bar, wanted
        self._logged = wanted and bar.disable
        self._task = bar.add_task("", total=None, counts="")
        self._began = self._said = time.monotonic()

    def stage(self, name: str) -> None:
        self._bar.remove_task(self._task)
        self._task = self._bar.add_task(name, total=None, counts="")
        self._began = time.monotonic()

    def say(self, words: str) -> None:
        if self._wanted:
            self._bar.console.print(words, highlight=False, markup=False, emoji=False, soft_wrap=True)

    def advance(self, done: int, total: int) -> None:
        now = time.monotonic()
        counts = f"{done:,} of {total:,} fits"
        if done:
            counts += f", about {timedelta(seconds=round((now - self._began) * (total - done) / done))} left"
        self._bar.update(self._task, completed=done, total=total, counts=counts)
        if self._logged and now - self._said > LOG_SECONDS:
            self._bar.console.print(counts, highlight=False)
            self._said = now


@contextmanager
def show_progress(wanted: bool) -> Iterator[Progress]:
    console = Console(stderr=True)
    columns = (
        bars.TextColumn("{task.description}"),
        bars.BarColumn(bar_width=20),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.fields[counts]}"),
    )
    live = wanted and console.is_terminal
    bar = bars.Progress(*columns, console=console, transient=True, disable=not live, refresh_per_second=4)
    if live:
        bar.start()
    try:
        yield Progress(bar, wanted)
    finally:
        if live:
            bar.stop()
