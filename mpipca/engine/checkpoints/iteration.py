"""The state of an iterative solver, as checkpoints and other ranks see it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from mpipca.arrays import State


class Iteration(ABC):
    """The state of an iterative solver, which `Journal.iterate` steps and saves.

    When `Dataset.once` sends one to the other ranks, its attributes with an underscore stay behind. So those
    can be large, but may be used only inside `once` and `stored`.
    """

    is_done = False
    stores_its_end: ClassVar[bool] = False  # worth doing if further passes follow

    @abstractmethod
    def stored(self) -> State:
        """What a checkpoint needs to go on from here."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


@dataclass
class PlainState(Iteration):
    """An iteration whose state is some named arrays, which are stored as they are."""

    state: State
    is_done: bool
    stores_its_end = True

    def stored(self) -> State:
        return self.state
