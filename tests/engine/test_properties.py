"""Seeded random cases: splits, merge orders, types and layouts change nothing."""

import sys

import numpy as np
import pytest
from jobs import SUPPORT, finish, start
from matrices import assert_exact, decaying, write

from mpipca import fit_pca, rng
from mpipca.arrays import SINGLE
from mpipca.engine.memory.ledger import Ledger
from mpipca.engine.plan import Workload
from mpipca.engine.streaming import partition, sweep
from mpipca.engine.summaries import Moments, Scatter
from mpipca.kernels import products
from mpipca.kernels.blocks.factory import make_block
from mpipca.kernels.centering import Centering
from mpipca.kmeans.summaries import TopRows
from mpipca.options import PCAOptions
from mpipca.pca import planning
from mpipca.pca.modes import krylov
from mpipca.pca.modes.tsqr import Triangle
from mpipca.sources.memory import MemorySource
from mpipca.sources.views.stack import Stack
from mpipca.units import format_size, parse_size


@pytest.fixture(params=range(15))
def random(request):
    return np.random.default_rng(request.param)


def merged_in_any_order(random, summary, values):
    centering, parts = Centering(np.zeros(values.shape[1])), []
    for rows in np.split(np.arange(len(values)), np.sort(random.integers(len(values), size=6))):
        parts.append(summary.sibling())
        if rows.size:
            parts[-1].absorb(make_block(values[rows], rows, centering))
    while len(parts) > 1:
        other = parts.pop(random.integers(len(parts)))
        parts[random.integers(len(parts))].merge(other.state)
    return parts[0]


def test_summaries_merge_in_any_order(random, monkeypatch):
    monkeypatch.setattr(products, "GRAM_TILE", 4)
    n, d = random.integers(1, 300), int(random.integers(1, 48))
    values, workload = random.standard_normal((n, d)), Workload(n, d, 1, 1, Ledger(2**30), 8 * d)
    gram = merged_in_any_order(random, Scatter(workload), values).state["products"]
    products.mirror(gram)
    factor = merged_in_any_order(random, Triangle(workload), values).state["factor"][1:]
    np.testing.assert_allclose(gram, values.T @ values, atol=1e-11)
    np.testing.assert_allclose(factor @ factor.T, values.T @ values, atol=1e-11)
    np.testing.assert_allclose(
        merged_in_any_order(random, Moments(workload), values).state["sums"], values.sum(axis=0), atol=1e-12
    )
    keys, size = 1 + np.abs(values[:, 0]).round(1), int(random.integers(1, 20))
    top = merged_in_any_order(random, TopRows(workload, size, lambda block: (keys[block.rows],) * 2), values)
    np.testing.assert_array_equal(top.best()["rows"], np.argsort(-keys, kind="stable")[:size])


def test_every_row_is_dealt_exactly_once(random):
    parts = [MemorySource(np.zeros(random.integers(1, 90))) for _ in range(random.integers(1, 5))]
    for part in parts:
        part.chunk_rows = int(random.integers(1, 30))
    total = sum(part.n_rows for part in parts)
    source, ranks = Stack(parts, int(random.integers(total // 3 + 1)), total), int(random.integers(1, 9))
    done = [tuple(sorted(random.integers(source.n_rows, size=2).tolist())) for _ in range(random.integers(3))]
    pending = partition.complement(done, source.n_rows)
    shares = [partition.deal(source, pending, rank, ranks) for rank in range(ranks)]
    dealt = [
        row
        for share in shares
        for span in partition.windows(source, share, int(random.integers(1, 50)))
        for row in range(*span)
    ]
    assert dealt == [row for row in range(source.n_rows) if not any(a <= row < b for a, b in done)]


@pytest.mark.filterwarnings("ignore::mpipca.MpipcaWarning")
def test_types_layouts_files_and_threads(random, monkeypatch):
    monkeypatch.setattr("mpipca.engine.plan._WINDOW_BYTES", 1)  # or one window would hold all the rows
    workers, rounds = [], sweep.rounds
    monkeypatch.setattr(sweep, "rounds", lambda *given: workers.append(len(given[1])) or rounds(*given))
    threads = int(random.integers(1, 4))
    n, d = int(random.integers(200, 4000)), int(random.integers(2, 40))
    values = (decaying(n, d, offset=random.choice([0, 5])) * 1000).astype(
        random.choice(["f4", ">f8", "i2", "i8"])
    )
    paths = []
    for number, part in enumerate(np.array_split(values, random.integers(1, 4))):
        chunks = int(random.integers(1, n // 12)), int(random.integers(1, d + 1))
        paths.append(
            write(
                f"{number}.h5",
                part,
                **({"chunks": chunks, "compression": "lzf"} if random.random() < 0.5 else {}),
            )
        )
    how = {"centre": bool(random.integers(2)), "standardize": bool(random.integers(2))}
    model = fit_pca(
        paths,
        int(random.integers(1, min(n - 1, d) + 1)),
        mode=str(random.choice(["regular", "tsqr"])),
        subtract_mean=how["centre"],
        standardize=how["standardize"],
        mini_batch_size=int(random.integers(1, n // 12)),
        threads=threads,
    )
    assert workers[-1] == threads
    assert_exact(model.explained_variance, values, **how)


def test_plans_fit_and_no_rank_needs_more_with_more_ranks(random):
    n, d = int(10 ** random.uniform(4, 10)), int(10 ** random.uniform(1.5, 5))
    plans = [
        krylov.cost(Workload(n, d, ranks, 1, Ledger(2**31), 4 * d, SINGLE), PCAOptions(10, mode="krylov"))
        for ranks in (1, 100, 10_000)
    ]
    assert 2**31 >= plans[0].memory >= plans[1].memory >= plans[2].memory
    assert planning.best_plan(Workload(n, d, 4, 1, Ledger(2**31), 4 * d, SINGLE), PCAOptions(10)).mode in (
        "regular",
        "krylov",
        "tsqr",
    )


def test_random_numbers_belong_to_rows(random):
    rows, seed = random.integers(2**40, size=20_000), int(random.integers(2**62))
    draws = rng.uniform(seed, "test", rows)
    np.testing.assert_array_equal(rng.uniform(seed, "test", rows[::-3]), draws[::-3])
    assert (
        abs(draws.mean() - 0.5) < 0.01
        and abs(np.corrcoef(draws, rng.uniform(seed + 1, "test", rows))[0, 1]) < 0.04
    )
    spread = rng.stratified(seed, "test", 2**40, 1000)
    assert (np.diff(spread) > 0).all() and 0.999 * 2**40 < spread[-1] < 2**40


def test_a_printed_size_is_enough(random):
    size = int(10 ** random.uniform(3, 15))
    assert size <= parse_size(format_size(size)) <= 1.11 * size


@pytest.mark.mpi
@pytest.mark.campaign
@pytest.mark.parametrize("ranks", [1, 3])
def test_random_mixes_of_files_steps_modes_and_splits(ranks):
    campaign = [sys.executable, "-m", "mpi4py", SUPPORT / "option_campaign.py"]
    finish(start([*campaign, 100 * ranks, 25], ranks), timeout=280)
