"""The ranks of one job and the few collectives that they need."""

import os
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from mpipca.arrays import Array, DType, spans
from mpipca.clock import Clock
from mpipca.errors import InputError, PeerError, out_of_memory

T = TypeVar("T")

# Open MPI refuses more than 2^31 elements a message, and every MPI buffers what it reduces.
PIECE_BYTES = 8 * 2**20
_SCATTERED_BYTES = 2 * PIECE_BYTES  # half of it moves in each step
_SMALL_BYTES = 2**14  # up to here, a collective is started without blocking, so that ranks can sleep
_SPIN_SECONDS = 2e-3  # before a waiting rank starts to sleep


class Group:
    """An MPI communicator, or a single process that needs no MPI when `comm` is None."""

    def __init__(self, comm: Any = None) -> None:
        self._comm = comm
        self.rank: int = 0 if comm is None else comm.rank
        self.size: int = 1 if comm is None else comm.size
        self.is_root = self.rank == 0
        self.clock = Clock()
        self.sent_bytes = 0  # of the arrays that this rank gave to collectives

    def sum(self, array: Array) -> Array:
        """Add a contiguous array over the ranks, in place."""
        return self._allreduce(array, "SUM")

    def max(self, array: Array) -> Array:
        """The greatest entries of a contiguous array over the ranks, in place."""
        return self._allreduce(array, "MAX")

    def part_of(self, count: int, rank: int | None = None) -> slice:
        """A rank's part of so many things. All parts are equal, until none are left."""
        size = -(-count // self.size)
        rank = self.rank if rank is None else rank
        return slice(min(rank * size, count), min((rank + 1) * size, count))

    def sum_part(self, array: Array, dtype: DType) -> Array:
        """Add a contiguous array over the ranks in this type, and give each its part of the rows."""
        if self.size == 1:
            return array
        own = np.empty_like(array[self.part_of(len(array))], dtype)
        parts = [array[self.part_of(len(array), rank)].reshape(-1) for rank in range(self.size)]
        self.sent_bytes += array.size * dtype.itemsize // 2  # either half of an Allreduce
        with self.clock.phase("communicate"):
            _await(self._comm.Ibarrier().Test)
            for span in spans(0, len(parts[0]), _SCATTERED_BYTES // dtype.itemsize // self.size):
                pieces = [part[span] for part in parts]
                is_packed = array.dtype == dtype and len(pieces[0]) == len(parts[0])
                sent = array if is_packed else np.concatenate(pieces, dtype=dtype)
                self._comm.Reduce_scatter(sent, own.reshape(-1)[span], list(map(len, pieces)))
        return own

    def join_parts(self, array: Array) -> Array:
        """Fill a contiguous array, in place, of which each rank has its part of the rows."""
        if self.size == 1 or not array.size:
            return array
        from mpi4py import MPI

        counts = [len(array[self.part_of(len(array), rank)]) for rank in range(self.size)]
        row = MPI.BYTE.Create_contiguous(array[0].nbytes).Commit()  # so that no count passes 2^31
        self.sent_bytes += array.nbytes // 2
        with self.clock.phase("communicate"):
            _await(self._comm.Ibarrier().Test)
            self._comm.Allgatherv(MPI.IN_PLACE, [array, counts, row])
        row.Free()
        return array

    def any(self, flag: bool) -> bool:
        """Whether the flag is set on any rank."""
        return bool(self.max(np.array([int(flag)]))[0])

    def flag_of_root(self, flag: bool) -> bool:
        """Rank 0's flag, in one small collective."""
        return self.any(flag and self.is_root)

    def broadcast(self, value: T, root: int = 0) -> T:
        """Root's value on every rank. The arrays in it travel as buffers, in bounded pieces."""
        if self.size == 1:
            return value
        with self.clock.phase("communicate"):
            return self._transfer(value, self.rank == root, lambda piece: self._bcast(piece, root))

    def send(self, value: object, to: int) -> None:
        with self.clock.phase("communicate"):
            self._transfer(value, True, lambda piece: self._comm.Send(piece, to))

    def receive(self, source: int) -> Any:
        with self.clock.phase("communicate"):
            _await(lambda: self._comm.Iprobe(source))
            return self._transfer(None, False, lambda piece: self._comm.Recv(piece, source))

    def fold(self, value: T, merge: Callable[[T, T], T]) -> T:
        """Merge the ranks' values pairwise up a tree, in rank order. Only root's result is whole."""
        failure, step = None, 1
        while step < self.size:
            if self.rank % (2 * step) == step:
                self.send(value, self.rank - step)
            elif self.rank % (2 * step) == 0 and self.rank + step < self.size:
                other = self.receive(self.rank + step)
                try:
                    with self.clock.phase("compute"):
                        value = merge(value, other)
                except Exception as error:  # the ranks above still wait for a message
                    failure = error
            step *= 2
        self.raise_on_all(failure)
        return value

    def exchange(self, pieces: list[Array]) -> list[Array]:
        """Give each rank its piece of one type, and get this rank's from each of them, flattened."""
        if self.size == 1:
            return [pieces[0].reshape(-1)]
        sizes = np.array([piece.nbytes for piece in pieces])
        own_sizes = np.empty(self.size, np.int64)
        sent = np.concatenate([piece.reshape(-1) for piece in pieces])
        self.sent_bytes += sent.nbytes - pieces[self.rank].nbytes
        with self.clock.phase("communicate"):
            _await(self._comm.Ialltoall(sizes, own_sizes).Test)
            received = np.empty(own_sizes.sum(), np.uint8)
            self._comm.Alltoallv([sent.view(np.uint8), sizes], [received, own_sizes])
        return [piece.view(sent.dtype) for piece in np.split(received, own_sizes.cumsum()[:-1])]

    def on_node(self, value: T) -> list[T]:
        """The values of the ranks that share this rank's node."""
        if self.size == 1:
            return [value]
        from mpi4py import MPI

        node = self._comm.Split_type(MPI.COMM_TYPE_SHARED)
        values: list[T] = node.allgather(value)
        node.Free()
        return values

    def rows_before(self, rows: int) -> int:
        """The sum of `rows` over the lower ranks."""
        return 0 if self.size == 1 else self._comm.exscan(rows) or 0

    def raise_on_all(self, error: Exception | None) -> None:
        """If any rank has an error, raise on all of them: the lowest rank's, or their own crash."""
        error = out_of_memory(error) if isinstance(error, MemoryError) else error
        lowest = self.size - int(self.max(np.array([0 if error is None else self.size - self.rank]))[0])
        if lowest == self.size:
            return
        expected, message = self.broadcast((isinstance(error, InputError), str(error)), lowest)
        if error is not None and (lowest == self.rank or not isinstance(error, InputError)):
            raise error
        raise InputError(message) if expected else PeerError(f"rank {lowest} failed: {message}")

    @contextmanager
    def together(self) -> Iterator[None]:
        """Run local work, with no collective in it, that fails on all ranks or on none."""
        failure = None
        try:
            yield
        except Exception as error:
            failure = error
        self.raise_on_all(failure)

    def on_root(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function on rank 0 and give every rank its result or its error."""
        result: Any = None
        with self.clock.phase("other"):
            with self.together():
                if self.is_root:
                    started = time.perf_counter()
                    result = function(*arguments)
                    self.clock.alone += time.perf_counter() - started
            return self.broadcast(result)

    def _allreduce(self, array: Array, operation: str) -> Array:
        if self.size == 1:
            return array
        from mpi4py import MPI

        assert array.flags.c_contiguous, "reshaping would reduce a copy"
        self.sent_bytes += array.nbytes
        flat = array.reshape(-1)
        op = getattr(MPI, operation)
        with self.clock.phase("communicate"):
            if flat.nbytes <= min(_SMALL_BYTES, PIECE_BYTES):
                _await(self._comm.Iallreduce(MPI.IN_PLACE, flat, op).Test)
            else:
                _await(self._comm.Ibarrier().Test)
                for piece in spans(0, flat.size, PIECE_BYTES // flat.itemsize):
                    self._comm.Allreduce(MPI.IN_PLACE, flat[piece], op)
        return array

    def _bcast(self, piece: Array, root: int) -> None:
        if piece.nbytes <= _SMALL_BYTES:
            _await(self._comm.Ibcast(piece, root).Test)
        else:
            self._comm.Bcast(piece, root)

    @staticmethod
    def _transfer(value: Any, sending: bool, move: Callable[[Array], object]) -> Any:
        """Move a value through `move`, which sends a buffer or fills one."""
        parts: list[Array] = []
        if sending:
            buffers: list[pickle.PickleBuffer] = []
            pickled = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
            views = [memoryview(pickled), *(buffer.raw() for buffer in buffers)]
            parts = [np.frombuffer(view, np.uint8) for view in views]
        number = np.array([len(parts)])
        move(number)
        sizes = np.array([part.size for part in parts]) if sending else np.empty(number[0], np.int64)
        move(sizes)
        parts = parts or [np.empty(size, np.uint8) for size in sizes]
        for part in parts:
            for piece in spans(0, part.size, PIECE_BYTES):
                move(part[piece])
        return value if sending else pickle.loads(parts[0].data, buffers=parts[1:])


def _await(done: Callable[[], bool]) -> None:
    """Wait until `done` says so, and sleep meanwhile.

    MPI's own waits spin, which takes cores from the rank that everyone is waiting for.
    """
    start = time.perf_counter()
    while not done():
        waited = time.perf_counter() - start
        if waited < _SPIN_SECONDS:
            os.sched_yield()
        else:
            time.sleep(min(waited / 50, 0.002))
