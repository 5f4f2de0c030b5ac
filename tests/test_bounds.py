"""Skipping rows by their bounds changes no label."""

import numpy as np
import pytest
from jobs import cli
from matrices import assign, blobs, read, write
from scipy import sparse
from sklearn.cluster import KMeans

from mpipca import fit_kmeans
from mpipca.kernels.blocks import Centering, make_block
from mpipca.kernels.nearest import Nearest
from mpipca.kmeans.bounds import Assignment, RowBounds

pytestmark = pytest.mark.filterwarnings("ignore:k-means has not converged")


@pytest.fixture
def searched(monkeypatch):
    """The sizes of the blocks that met every centre."""
    sizes, search = [], Nearest.search
    monkeypatch.setattr(
        Nearest, "search", lambda self, block, *rest: sizes.append(len(block)) or search(self, block, *rest)
    )
    return sizes


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("dtype", [np.dtype(np.float32), np.dtype(np.float64)], ids=str)
@pytest.mark.parametrize(("form", "offset"), [(np.asarray, 0), (np.asarray, 30), (sparse.csr_array, 0)])
def test_labels_follow_centres_that_creep_and_jump(seed, dtype, form, offset, searched):
    random, n, k = np.random.default_rng(seed), 2000, [48, 70, 130, 260][seed]
    values = (blobs(n, 6, k, seed, spread=4)[0] + offset).astype(dtype)
    centres, previous = values[:: n // k][:k].astype(float), None
    labels, centering = RowBounds((0, n), dtype), Centering(np.zeros(6), dtype)
    for _ in range(15):
        found = Assignment(centres, dtype, labels, previous).of(
            make_block(form(values), range(n), centering)
        )[1]
        np.testing.assert_array_equal(found, assign(values, centres)[0])
        previous, centres = centres, centres + random.normal(0, 0.02, centres.shape)
        centres[random.integers(k, size=3)] = values[random.integers(n, size=3)] + 0.1
    assert sum(searched) < 0.7 * 15 * n


def test_rows_nearer_to_a_border_than_float32_can_tell(searched):
    random, single = np.random.default_rng(0), np.dtype(np.float32)
    centres, previous = 1000 + np.arange(64.0)[:, None], None
    values = np.vstack([centres + 0.5, *[centres + 100] * 3]).astype(single)
    centres = np.vstack([centres, centres[::8] + 103.5])
    values, centres = values - 1050, centres - 1050
    labels = RowBounds((0, len(values)), single)
    for _ in range(10):
        block = make_block(values, range(len(values)), Centering(np.zeros(1), single))
        found = Assignment(centres, single, labels, previous).of(block)[1]
        np.testing.assert_array_equal(found, assign(values, centres)[0])
        previous, centres = centres, centres + random.normal(0, 1e-7, centres.shape)
    assert min(searched[2:]) < len(values)


@pytest.mark.mpi
def test_lloyd_with_many_clusters_gives_scikit_learns_centres(searched):
    values = np.random.default_rng(0).permutation(blobs(20_000, 5, 50, spread=3)[0])
    theirs = KMeans(80, init=values[:80], max_iter=40, tol=0).fit(values)
    ours = fit_kmeans(values, 80, mode="lloyd", init=values[:80], max_iter=40, tol=0)
    assert sum(searched) < 0.7 * 40 * len(values)
    np.testing.assert_allclose(ours.cluster_centers, theirs.cluster_centers_, atol=1e-10)
    np.testing.assert_array_equal(ours.cluster_sizes, np.bincount(theirs.labels_))
    write("x.h5", values), write("start.h5", values[:80])
    cli("kmeans x.h5 -k 80 --mode lloyd --init start.h5 --max-iter 40 --tol 0 -o m.h5", ranks=3)
    np.testing.assert_allclose(read("m.h5", "cluster_centers"), theirs.cluster_centers_, atol=1e-10)


def test_sizes_stay_exact_when_clusters_are_renumbered():
    values = blobs(30_000, 4, 60, spread=5)[0]
    model = fit_kmeans(values, 64)
    labels, squares = assign(values, model.cluster_centers)
    np.testing.assert_array_equal(model.cluster_sizes, np.bincount(labels))
    assert model.inertia == pytest.approx(squares.sum(), rel=1e-10)
