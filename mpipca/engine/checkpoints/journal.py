"""Checkpoints: the solver's recorded states, and the finished rows of the pass in hand.

A resumed job runs the same code from the top. A state is recalled before it is computed, and
recorded afterwards; a pass that was cut short finds its merged partial summary under its label.
"""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from threading import Event
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from mpipca.arrays import Span, State, add_prefix, strip_prefix, to_json
from mpipca.engine.checkpoints import checkpoint_file
from mpipca.engine.checkpoints.iteration import Iteration
from mpipca.engine.divided import Vectors
from mpipca.errors import Stopped, note, require
from mpipca.options import PathLike
from mpipca.parallel.group import Group
from mpipca.storage.documents import Document

DEFAULT_INTERVAL = 300.0  # seconds between saves
_ROUND_SECONDS = 0.5  # of work between two votes
_WORK_PER_SAVE = 60  # unless the user set the interval, saving takes at most this part of the time

Iterating = TypeVar("Iterating", bound=Iteration)


class Journal:
    """What a job would need to resume, and the saving of it. Without a path it holds and costs nothing."""

    def __init__(
        self,
        group: Group,
        path: PathLike | None = None,
        every: float | None = None,
        stop: Event | None = None,
    ) -> None:
        self._group = group
        self.path = path
        self._every = every
        self._stop = stop or Event()
        self.interval = np.inf if path is None else DEFAULT_INTERVAL if every is None else every
        self.round_seconds = min(_ROUND_SECONDS, self.interval)  # so that a signal is heard in time
        self._due = perf_counter() + self.interval
        self._identity: dict[str, Any] = {}
        self._states: dict[str, State] = {}  # empty ones on all ranks but the first
        self._divided: dict[str, Vectors] = {}
        self._place = "start"
        self._passes_since = 0
        self._partial: Document | None = None
        self.passes = 0
        self.resumed_rows = 0

    def open(self, identity: dict[str, Any], defaults: Mapping[str, Any]) -> None:
        """Collective: take up the checkpoint, if there is one. One with another `identity` is refused.

        The identity names the data and the options. A checkpoint that is older than an option had its
        default.
        """
        self._identity = json.loads(to_json(identity))
        if self.path is not None:
            names, self.passes, self.resumed_rows = self._group.on_root(self._load, self.path, defaults)
            self._states = {name: self._states.get(name, {}) for name in names}
            self._divided = checkpoint_file.load_divided(self._group, self.path) if names else {}

    def iterate(
        self, name: str, start: Callable[[State | None], Iterating], step: Callable[[Iterating], Iterating]
    ) -> Iterating:
        """Collective: step an iteration until it is done, and save after any step when that is due.

        `start` makes the iteration from what was last stored under this name, or from None.
        """
        saved = self.recall(name)
        current = start(saved)
        is_new = saved is None
        del saved
        while True:
            is_done = self._group.flag_of_root(current.is_done)
            if is_new and (current.stores_its_end or not is_done):
                self._record(name, current.stored)
            if is_done:
                return current
            current = step(current)
            is_new = True

    def remember(self, name: str, compute: Callable[[], State]) -> State:
        """Collective: compute a state and record it, unless the checkpoint holds it already."""
        state = self.recall(name)
        if state is None:
            state = compute()
            self._record(name, state.copy)
        return state

    def has(self, name: str) -> bool:
        return name in self._states

    def recall(self, name: str) -> State | None:
        """Collective: the state last recorded under this name, on every rank."""
        if name not in self._states:
            return None
        self._move_to(name)
        return self._group.broadcast(self._states[name])

    def keep(self, name: str, state: State) -> None:
        """Add a state to the next checkpoint. It is rank 0's, kept by reference until it is replaced."""
        if self.path is not None:
            self._states[name] = state.copy() if self._group.is_root else {}
            self._move_to(name)

    def keep_divided(self, name: str, vectors: Vectors) -> None:
        """As `keep`, for vectors of which each rank has a part."""
        if self.path is not None:
            self._divided[name] = vectors

    def recall_divided(self, name: str) -> Vectors | None:
        """The vectors last kept under this name, if any."""
        return self._divided.get(name)

    def _record(self, name: str, state: Callable[[], State]) -> None:
        """Collective: keep a state from which the job can go on, and save it if that is due."""
        if self.path is None:
            return
        self.keep(name, state() if self._group.is_root else {})
        save, stop = self._group.max(np.array(self.wishes(), int))
        if save or stop:
            self.save(bool(stop))

    def forget(self, prefix: str) -> None:
        """Drop the states whose names start so."""
        for kept in self._states, self._divided:
            for name in [name for name in kept if name.startswith(prefix)]:
                del kept[name]

    def wishes(self) -> tuple[bool, bool]:
        """This rank's two votes: whether to save, and whether to stop. Only rank 0's clock counts."""
        return self._group.is_root and perf_counter() >= self._due, bool(self.path) and self._stop.is_set()

    def begin_pass(self, kind: str) -> tuple[str, list[Span], State | None]:
        """Collective: the label of the next pass, the rows that a checkpoint has of it, and their summary.

        Only rank 0 gets the summary.
        """
        self._passes_since += 1
        label = f"{self._place}/{self._passes_since}/{kind}"
        if self.path is None:
            return label, [], None
        partial = self._partial
        self._partial = None
        done, state = [], None
        has_rows = partial is not None and len(partial.arrays["finished_rows"])
        if partial and has_rows and label.endswith(partial.attributes["pass"]):
            done = [tuple(span) for span in partial.arrays["finished_rows"].tolist()]
            state = strip_prefix("summary", partial.arrays)
        return label, self._group.broadcast(done), state

    def save(
        self, stop: bool, label: str = "", done: list[Span] | None = None, summary: State | None = None
    ) -> None:
        """Collective: write the checkpoint, with the rows that are `done` of a pass and their summary.

        Then it raises `Stopped`, if asked to `stop`.
        """
        started = perf_counter()
        with self._group.clock.phase("write"):
            self._write(label, done or [], summary or {})
        least_work = (perf_counter() - started) * _WORK_PER_SAVE if self._every is None else 0
        self._due = perf_counter() + max(self.interval, least_work)
        if stop:
            raise Stopped(f"Stopped at a checkpoint in {self.path}. The same command goes on from there.")

    def remove(self) -> None:
        """Delete the checkpoint of a finished job."""
        if self.path is not None and self._group.is_root:
            Path(self.path).unlink(missing_ok=True)

    def _move_to(self, name: str) -> None:
        self._place = name
        self._passes_since = 0

    def _write(self, label: str, done: list[Span], summary: State) -> None:
        assert self.path is not None
        arrays: dict[str, Any] = {"job": to_json(self._identity), "state_names": list(self._states)}
        arrays["finished_rows"] = np.reshape(np.array(done, np.int64), (-1, 2))
        arrays |= add_prefix("summary", summary)
        attributes = {"pass": label, "passes": self.passes}
        for name, state in self._states.items():
            arrays |= add_prefix(f"states/{name}", state)
        checkpoint_file.save(
            self._group, self.path, Document("checkpoint", attributes, arrays), self._divided
        )

    def _load(self, path: PathLike, defaults: Mapping[str, Any]) -> tuple[list[str], int, int]:
        """On rank 0: read the checkpoint. Returns its states' names, its passes, and its rows of work."""
        if not os.path.exists(path):
            return [], 0, 0
        saved = checkpoint_file.load(path)
        cure = checkpoint_file.CURE
        for name, value in {**defaults, **json.loads(saved.arrays["job"])}.items():
            now = self._identity.get(name)
            values = f"{name} = {value!r}, and this job has {now!r}"
            change = "other data" if name.endswith("data") else values
            require(now == value, f"The checkpoint {path} was made with {change}. {cure}")
        names = saved.arrays["state_names"]
        self._states = {name: strip_prefix(f"states/{name}", saved.arrays) for name in names}
        of_pass = ("summary/", "finished")
        partial = {name: array for name, array in saved.arrays.items() if name.startswith(of_pass)}
        self._partial = Document("checkpoint", saved.attributes, partial)
        passes = saved.attributes["passes"]
        rows = int(np.diff(partial["finished_rows"]).sum() + passes * self._identity["n_rows"])
        note(f"Resuming from {path}, after {rows:,} rows of work.")
        return names, passes, rows
