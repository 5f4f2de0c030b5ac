"""What a study is, and how its folder is laid out."""

import json
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from typing import Any

from mpipca.arrays import to_json
from mpipca.declaring import flag
from mpipca.errors import InputError, require
from mpipca.storage.atomic import write_errors, write_text
from mpipca.storage.migrations import FORMAT_VERSION

# Runs in one folder must be comparable. Points and repeats may be added.
_FIXED = ("kind", "fit", "input", "rows", "rows_per_core", "launcher")


@dataclass(frozen=True)
class Point:
    """One combination of ranks, threads and the data's size."""

    ranks: int
    threads: int
    rows: int
    features: int
    nodes: int

    @property
    def cores(self) -> int:
        return self.ranks * self.threads

    @property
    def name(self) -> str:
        return f"{self.ranks}x{self.threads}-{self.rows}x{self.features}"


@dataclass(frozen=True)
class Study:
    """All that is needed to run a study, as its folder stores it."""

    kind: str
    fit: list[str]  # the command and its flags, without input and output
    ranks: list[int]
    threads: list[int]
    features: list[int]
    rows: int | None
    rows_per_core: int | None
    repeats: int
    input: str | None
    input_shape: list[int] | None
    data_dir: str | None
    launcher: str | None
    cores_per_node: int | None
    timeout: float | None
    mode: str  # the same at every point
    k: int | None
    has_known_answer: bool

    @property
    def points(self) -> list[Point]:
        points = []
        for features, ranks, threads in product(self.features, self.ranks, self.threads):
            rows = self.rows or (self.rows_per_core or 0) * ranks * threads
            nodes = -(-ranks // max(1, self.cores_per_node // threads)) if self.cores_per_node else 1
            points.append(Point(ranks, threads, rows, features, nodes))
        return sorted(set(points), key=lambda point: (point.features, point.cores, point.threads))

    def data_path(self, folder: Path, features: int) -> Path:
        """The file with so many features. Points with fewer rows read its first ones."""
        if self.input:
            return Path(self.input)
        kind = "spectrum" if self.fit[0] == "pca" else f"blobs{self.k}"
        return Path(self.data_dir or folder / "data") / f"{kind}-{self.most_rows}x{features}.h5"

    @property
    def most_rows(self) -> int:
        return max(point.rows for point in self.points)

    def save(self, folder: Path) -> None:
        if (folder / "study.json").exists():
            earlier = Study.load(folder)
            for name in _FIXED:
                what = {"fit": "fit command", "kind": "kind"}.get(name, flag(name))
                require(
                    getattr(earlier, name) == getattr(self, name),
                    f"{folder} holds a study with another {what} ({getattr(earlier, name)}). "
                    "Choose a new folder.",
                )
            is_same_mode = earlier.mode == self.mode
            require(is_same_mode, f"{folder} holds a study of mode {earlier.mode}. Choose a new folder.")
        with write_errors(folder):
            (folder / "runs").mkdir(parents=True, exist_ok=True)
        write_json(folder / "study.json", {"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def load(cls, folder: Path) -> "Study":
        is_study = (folder / "study.json").is_file()
        require(is_study, f"{folder} holds no study. Give the folder that mpipca scale wrote.")
        stored = read_json(folder / "study.json")
        is_known = stored.pop("format_version") <= FORMAT_VERSION
        require(is_known, f"A newer mpipca wrote {folder}. Upgrade to open it.")
        return cls(**stored)


def run_path(folder: Path, point: Point, repeat: int | str) -> Path:
    """The file of one run's record."""
    return folder / "runs" / f"{point.name}-{repeat}.json"


def read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} ({error}). Delete it, and run the study again.") from None


def write_json(path: Path, value: dict[str, Any]) -> None:
    write_text(path, to_json(value, indent=2) + "\n")
