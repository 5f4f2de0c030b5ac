"""A temporary folder for inputs that must be converted once before they can be read by rows."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from mpipca.options import PathLike
from mpipca.parallel.team import Team
from mpipca.storage import temporary
from mpipca.storage.atomic import write_errors


class Workspace(ExitStack):
    """What converting an input may use: temporary files, so many bytes of memory, and a team."""

    def __init__(
        self, parent: PathLike | None, memory: int, is_dry: bool = False, team: Team | None = None
    ) -> None:
        """A dry one throws away what is written to it: a plan needs only an input's shape."""
        super().__init__()
        self.memory = memory
        self._parent = parent
        self._is_dry = is_dry
        self.team = team or Team()
        self.team.own = self
        self._folder: Path | None = None
        self._files = 0

    def new_file(self, suffix: str, is_needed: bool = False) -> Path:
        """The path for a new temporary file. A dry run gets the null device, unless the file `is_needed`."""
        if self._is_dry and not is_needed:
            return Path(os.devnull)
        if self._folder is None:
            parent = self._parent or tempfile.gettempdir()
            with write_errors(f"a temporary copy in {parent}"):
                self._folder = self.enter_context(temporary.folder_in(parent))
        self._files += 1
        return self._folder / f"{self._files}{suffix}"
