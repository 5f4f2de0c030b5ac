"""Progress of a pass on standard error: a bar for people, plain lines for batch logs."""

import os
import sys
from time import perf_counter
from typing import Any

_QUIET_SECONDS = 2.0  # `auto` draws no bar for a job that ends sooner
_LOG_SECONDS = 10.0  # between two lines of a log, and under `auto` before the first


class Progress:
    """The display of a job's passes, in one of the styles of --progress."""

    def __init__(self, style: str) -> None:
        self._silent_until = perf_counter() + (_QUIET_SECONDS if style == "auto" else 0)
        self._style = style
        self._is_auto = style == "auto"
        self._bar: Any = None
        self.is_started = False

    def start(self, label: str, rows: int, done: int, row_bytes: float, noun: str = "rows") -> None:
        """Begin a pass over so many rows, of which some may be done already."""
        self._label = label
        self._rows = rows
        self._row_bytes = row_bytes
        self._noun = noun
        self._done_before = done
        self._started = perf_counter()
        self.is_started = True

    def update(self, done: int) -> None:
        """Show that so many rows of the pass are done, unless it is too soon to say more."""
        now = perf_counter()
        if self._style == "none" or now < self._silent_until:
            return
        if self._is_auto and done == self._rows and self._bar is None:
            return  # a pass that is over is no news
        if self._style == "auto":
            self._style = "bar" if _someone_watches() else "log"
            if self._style == "log":
                self._silent_until += _LOG_SECONDS - _QUIET_SECONDS
                if now < self._silent_until:
                    return
        rate = (done - self._done_before) / max(now - self._started, 1e-9)
        throughput = f"{rate * self._row_bytes / 1e6:,.0f} MB/s"
        if self._style == "bar":
            self._draw(done, throughput)
        elif rate:
            self._silent_until = now + _LOG_SECONDS
            share = f"{done / self._rows:.0%} of {self._rows:,} {self._noun}"
            left = f"{(self._rows - done) / rate:,.0f} s left"
            print(f"{self._label}: {share}, {throughput}, {left}", file=sys.stderr, flush=True)

    def finish(self) -> None:
        self.is_started = False
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _draw(self, done: int, throughput: str) -> None:
        from tqdm import tqdm

        if self._bar is None:
            self._bar = tqdm(
                desc=self._label,
                total=self._rows,
                initial=done,
                unit=f" {self._noun}",
                unit_scale=True,
                leave=False,
            )
        self._bar.update(done - self._bar.n)
        self._bar.set_postfix_str(throughput)


def _someone_watches() -> bool:
    """Whether standard error leads to a terminal."""
    # Under mpirun a rank's standard error is a pipe, so ask whether the launcher's is a terminal.
    if sys.stderr.isatty():
        return True
    import psutil

    try:
        for parent in psutil.Process().parents()[:2]:
            if parent.name().startswith(("mpirun", "mpiexec", "prterun", "orterun")):
                return os.readlink(f"/proc/{parent.pid}/fd/2").startswith(("/dev/pts/", "/dev/tty"))
    except (OSError, psutil.Error):
        pass
    return False
