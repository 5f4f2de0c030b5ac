"""The labels of the row axis."""

from dataclasses import dataclass
from typing import Protocol

from mpipca.labels.grid import Coordinate


class Names(Protocol):
    """The names of rows, read only when an output needs them."""

    def read(self, start: int, stop: int) -> list[str]: ...


@dataclass(frozen=True)
class RowLabels:
    names: Names | None = None
    coordinate: Coordinate | None = None  # such as the times
