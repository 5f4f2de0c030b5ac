"""A temporary folder for inputs that must be converted once before they can be read by rows."""

import shutil
import tempfile
from pathlib import Path

from mpipca.options import PathLike
from mpipca.storage.atomic import write_errors


class Workspace:
    def __init__(self, parent: PathLike | None, memory: int) -> None:
        self.memory = memory
        self._parent = parent
        self._folder: Path | None = None
        self._files = 0

    def new_file(self, suffix: str) -> Path:
        if self._folder is None:
            with write_errors(f"a temporary copy in {self._parent or tempfile.gettempdir()}"):
                self._folder = Path(tempfile.mkdtemp(prefix=".mpipca-", dir=self._parent)).absolute()
        self._files += 1
        return self._folder / f"{self._files}{suffix}"

    def close(self) -> None:
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)
