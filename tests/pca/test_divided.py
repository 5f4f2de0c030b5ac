"""Vectors that are divided among the ranks, and the solvers that work on them."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from jobs import STOP_AFTER, cli, record, refusal, script
from matrices import decaying, read, svd, write
from scipy import sparse

from mpipca import fit_pca, load_model
from mpipca.engine.checkpoints.journal import Journal
from mpipca.pca.modes import regular

FRAMED = "import mpipca.pca.iterative.krylov.sizes as sizes; sizes._SHORT = 0"
FILTERED = "import mpipca.pca.modes.regular as regular; regular._is_filtered = lambda _, options: True"


def slowly_falling(n, d, seed=0, dtype=np.float64):
    return decaying(n, d, seed, 2, dtype, deviations=np.arange(1, min(n, d) + 1) ** -0.4)


def assert_components(model, values, rtol=1e-6):
    """The variances, the residuals that the model claims, and orthonormal components."""
    k, covariance = len(model.components), np.cov(values.T.astype(float))
    assert model.converged
    np.testing.assert_allclose(model.explained_variance, np.linalg.eigvalsh(covariance)[::-1][:k], rtol)
    np.testing.assert_allclose(model.components @ model.components.T, np.eye(k), atol=1e-12)
    images = model.components @ covariance / model.explained_variance[:, None]
    residuals = np.linalg.norm(images - model.components, axis=1)
    assert (residuals <= 1.2 * model.eigen_residuals + 3e-6).all() and residuals.max() < 1e-4


@pytest.mark.mpi
@pytest.mark.parametrize("ranks", [2, 5])
def test_divided_vectors_act_as_whole_ones(ranks):
    """With three features, some ranks hold none."""
    code = """
import numpy as np
from mpi4py import MPI
from mpipca.engine.divided import Vectors
from mpipca.parallel import group as module
from mpipca.pca.spectrum import signs

module._SCATTERED_BYTES, close = 200, np.testing.assert_allclose
group, random = module.Group(MPI.COMM_WORLD), np.random.default_rng(0)
for d in 3, 10, 101:
    a, b, weights = random.normal(size=(4, d)), random.normal(size=(2, d)), random.random(d)
    x, y = Vectors.of(a, group), Vectors.of(b, group)
    close(x.inner(y), a @ b.T)
    close((x.inner(y) @ y - x * weights).gathered(), a @ b.T @ b - a * weights)
    close((x * 1e-200).norms(), 1e-200 * np.linalg.norm(a, axis=1))
    close(x.dot(weights), a @ weights)
    close(x.weighed_squares(weights), a**2 @ weights)
    close(x.every(2), a[:, ::2])
    close(signs(x.greatest, d), np.sign(a[range(4), abs(a).argmax(axis=1)]))
    close(x.gaussian(2, 0, "test", 0).gathered(), Vectors.of(a).gaussian(2, 0, "test", 0).gathered(), 1e-14)
    for dtype in map(np.dtype, ("f4", "f8")):
        total = group.sum_part(a.T.copy() * (group.rank + 1), dtype)
        close(total, x.local.T * group.size * (group.size + 1) / 2, 1e-6)
print("agreed")
"""
    assert script(code, ranks).count("agreed") == ranks


def test_the_random_vectors_are_standard_normal():
    from scipy import stats

    from mpipca.rng import normal

    rows = normal(0, "test", np.arange(20_000), 4)
    assert stats.kstest(rows.ravel(), "norm").pvalue > 1e-3
    np.testing.assert_allclose(np.cov(rows), np.eye(4), atol=0.04)


@pytest.mark.usefixtures("_small_jobs_in_single")
@pytest.mark.parametrize("memory", ["1G", "14M"], ids=["roomy", "restarting"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.quick_cases(2)
def test_a_narrow_block_finds_many_components_with_fewer_columns(dtype, memory):
    values = slowly_falling(1200, 1700, dtype=dtype)
    narrow = fit_pca(values, 60, mode="krylov", split="rows", memory=memory, threads=1)
    assert_components(narrow, values, 2e-6)
    wide = fit_pca(values, 60, mode="krylov", split="rows", extra_components=20)
    assert narrow.record["passes"] > wide.record["passes"] and narrow.record["precision"] == dtype.__name__
    assert narrow.record["flops"] < wide.record["flops"] or memory == "14M"


def test_the_block_is_wider_when_a_pass_reads_from_disk():
    from mpipca.engine.memory.ledger import Ledger
    from mpipca.engine.plan import Workload
    from mpipca.options import PCAOptions
    from mpipca.pca.iterative.krylov.sizes import KrylovSizes

    def width(page_cache):
        workload = Workload(10**6, 10**4, 4, 1, Ledger(2**32), 8 * 10**4, page_cache=page_cache)
        return KrylovSizes.of(workload, PCAOptions(n_components=100), is_guided=False).width

    assert width(page_cache=np.inf) == 32 and width(page_cache=0) >= 64


@pytest.mark.parametrize("rank", [70, 45], ids=["more ties than columns", "fewer directions than wanted"])
@pytest.mark.filterwarnings("ignore:The data's numerical rank")
def test_a_narrow_block_loses_no_component_that_ties(monkeypatch, rank):
    monkeypatch.setattr("mpipca.pca.iterative.krylov.sizes._SHORT", 0)
    random = np.random.default_rng(0)
    scores = np.linalg.qr(np.c_[np.ones(400), random.normal(size=(400, 200))]).Q[:, 1:]
    deviations = np.r_[[3] * 5, [2] * (rank - 5), np.linspace(1, 0.1, 200 - rank) * (rank > 60)]
    values = scores * deviations @ np.linalg.qr(random.normal(size=(1700, 200))).Q.T
    model = fit_pca(values, 60, mode="krylov", split="rows")
    assert model.converged
    np.testing.assert_allclose(model.explained_variance * 399, deviations[:60] ** 2, 1e-6, 1e-12)


@pytest.mark.mpi
@pytest.mark.parametrize("patch", [FRAMED, FILTERED], ids=["krylov", "filtered"])
@pytest.mark.parametrize("split", ["rows", "columns"])
@pytest.mark.quick_cases(2)
def test_each_rank_writes_its_part_of_the_model(patch, split):
    values = slowly_falling(400, 500)
    is_masked = np.isin(np.arange(500), [0, 1, 165, 166, 167, 168, 333, 499])
    write("x.h5", np.where(is_masked, np.nan, values))
    mode = "krylov" if patch == FRAMED else "auto"
    patch += "\nimport mpipca.pca.planning as planning; planning._AUTO_MODES['columns'] = ['regular']"
    facts = record(
        f"pca x.h5 -k 6 --rotate varimax -o m.h5 --mode {mode} --split {split}", ranks=3, patch=patch
    )
    model, exact = load_model("m.h5"), fit_pca("x.h5", 6, mode="regular", rotate="varimax")
    assert facts["n_iter"] > 1 and (np.isnan(model.components) == is_masked).all()
    np.testing.assert_allclose(model.explained_variance, svd(values[:, ~is_masked])[0][:6], 1e-6)
    np.testing.assert_allclose(model.components, exact.components, atol=1e-4)
    np.testing.assert_allclose(model.rotation, exact.rotation, atol=1e-3)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.quick_cases(1)
def test_a_float32_frame_costs_small_variances_no_digits(seed):
    """Its rounding is relative to the largest variance, which is hundreds of times the last."""
    values = decaying(600, 30_000, seed, dtype=np.float32, deviations=np.arange(1, 201) ** -1.0)
    model = fit_pca(values, 20, mode="krylov", split="rows")
    assert model.record["precision"] == "float32"
    np.testing.assert_allclose(model.explained_variance, svd(values)[0][:20], rtol=3e-7)


@pytest.mark.mpi
def test_short_sparse_slabs_keep_their_digits():
    random = np.random.default_rng(0)
    values = sparse.random_array((30_000, 1500), density=0.02, dtype="f4", rng=random).tocsr()
    values.data = (0.3 * (1 + values.indices) ** -0.5).astype("f4")  # equal terms drift most
    sparse.save_npz("x.npz", values)
    patch = "import mpipca.engine.precision as precision; precision._LARGE_VALUES = 0"
    assert record("pca x.npz -k 4 --mode krylov -o m.h5", ranks=2, patch=patch)["precision"] == "float32"
    assert_components(load_model("m.h5"), values.toarray(), 2e-6)


@pytest.mark.mpi
@pytest.mark.parametrize("later", [FRAMED, ""], ids=["in a frame", "now short enough"])
@pytest.mark.quick_cases(1)
def test_a_divided_basis_resumes_on_other_ranks(later):
    values = slowly_falling(600, 700)
    job = f"pca {write('x.h5', values)} -k 5 --mode krylov --split rows --mini-batch-size 100"
    cli(job, "-o whole.h5", patch=FRAMED)
    job += " -o m.h5 --checkpoint c.h5 --checkpoint-every 0"
    for ranks in (3, 2):
        cli(job, ranks=ranks, patch=FRAMED + STOP_AFTER.format(5), status=75)
    assert read("c.h5", "divided/pca/krylov/frame").shape[1] == 700
    assert record(job, ranks=4, patch=later)["resumed_rows"] > 1200
    np.testing.assert_allclose(read("m.h5", "components"), read("whole.h5", "components"), atol=1e-8)


@pytest.mark.mpi
def test_a_checkpoint_of_whole_vectors_resumes_in_a_frame():
    """As those of the releases do."""
    values = slowly_falling(600, 700)
    job = f"pca {write('x.h5', values)} -k 5 --mode krylov --split rows --mini-batch-size 100"
    job += " -o m.h5 --checkpoint c.h5 --checkpoint-every 0"
    cli(job, patch=STOP_AFTER.format(17), status=75)
    assert read("c.h5", "states/pca/krylov/basis").shape[1] == 700
    assert record(job, ranks=3, patch=FRAMED)["resumed_rows"] > 1200
    assert_components(load_model("m.h5"), values)


@pytest.mark.mpi
def test_damage_to_a_saved_basis_is_refused_on_all_ranks():
    job = f"pca {write('x.h5', slowly_falling(600, 700))} -k 5 --mode krylov --split rows"
    job += " -o m.h5 --checkpoint c.h5 --checkpoint-every 0"
    cli(job, patch=FRAMED + STOP_AFTER.format(3), status=75)
    with h5py.File("c.h5") as file:
        place = file["divided/pca/krylov/frame"].id.get_chunk_info(3).byte_offset
    with open("c.h5", "r+b") as file:
        file.seek(place + 100)
        file.write(b"damage")
    assert "The checkpoint cannot be used" in refusal(job, ranks=3, patch=FRAMED)


def test_a_narrow_search_that_is_killed_after_every_step_ends_the_same(monkeypatch):
    monkeypatch.setattr("mpipca.pca.iterative.krylov.sizes._SHORT", 0)
    options = {"mode": "krylov", "split": "rows", "memory": "12M", "threads": 1}
    expected, record_state = fit_pca(write("x.h5", slowly_falling(500, 1200)), 40, **options), Journal._record

    def dying(self, name, state):
        record_state(self, name, state)
        raise KeyboardInterrupt

    monkeypatch.setattr(Journal, "_record", dying)
    for _ in range(100):
        try:
            model = fit_pca("x.h5", 40, checkpoint="c.h5", checkpoint_every=0, **options)
            break
        except KeyboardInterrupt:
            assert Path("c.h5").exists()
    assert model.record["n_iter"] == expected.record["n_iter"] > 8
    np.testing.assert_allclose(model.components, expected.components, atol=1e-8)


def test_a_job_that_is_killed_after_its_search_still_has_its_frame(monkeypatch):
    """By columns, one more pass follows."""
    monkeypatch.setattr("mpipca.pca.iterative.krylov.sizes._SHORT", 0)
    values, options = slowly_falling(400, 500), {"mode": "krylov", "split": "columns", "checkpoint": "c.h5"}

    def dying(view, *_):
        view.journal.save(stop=False)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr("mpipca.pca.by_columns.loadings.complete", dying)
        with pytest.raises(KeyboardInterrupt):
            fit_pca(write("x.h5", values), 3, **options)
    model = fit_pca("x.h5", 3, **options)
    assert model.record["resumed_rows"] > 0
    assert_components(model, values)


@pytest.fixture
def _filtered(monkeypatch):
    monkeypatch.setattr(regular, "_is_filtered", lambda _, options: options.mode == "auto")
    monkeypatch.setattr("mpipca.pca.planning._AUTO_MODES", {"rows": ["regular"], "columns": []})


@pytest.mark.usefixtures("_filtered", "_small_jobs_in_single")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("wish", [{"n_components": 60}, {"variance": 0.5}], ids=["k", "variance"])
def test_auto_iterates_on_a_large_matrix(monkeypatch, wish, dtype):
    monkeypatch.setattr(regular, "eigen_seconds", lambda _: 100)
    values = slowly_falling(2000, 600, dtype=dtype)
    model = fit_pca(values, **wish)
    assert model.record["n_iter"] > 1 and model.record["passes"] == 1
    assert_components(model, values, 2e-6)
    assert len(model.components) == len(fit_pca(values, mode="regular", **wish).components)


@pytest.mark.usefixtures("_filtered")
@pytest.mark.filterwarnings("ignore:The data's numerical rank")
@pytest.mark.parametrize(
    "deviations",
    [
        np.ones(300),
        np.linspace(1, 0.999, 300),
        np.logspace(0, -12, 300),
        np.ones(7),
        np.r_[1e4, [1] * 90, 0.1],
    ],
    ids=["all tie", "flat", "steep", "low rank", "ties past the block"],
)
@pytest.mark.parametrize("scale", [1, 1e-100])
def test_the_iteration_on_the_matrix_is_right_or_leaves_it_to_lapack(monkeypatch, deviations, scale):
    monkeypatch.setattr(regular, "eigen_seconds", lambda _: 0.01)
    random, count = np.random.default_rng(0), len(deviations)
    scores = np.linalg.qr(np.c_[np.ones(500), random.normal(size=(500, count))]).Q[:, 1:]
    model = fit_pca(scale * scores * deviations @ np.linalg.qr(random.normal(size=(300, count))).Q.T, 20)
    expected = np.pad(deviations, (0, 20))[:20] ** 2
    assert model.converged
    np.testing.assert_allclose(model.explained_variance * 499 / scale**2, expected, 2e-4, 1e-14 * expected[0])


@pytest.mark.usefixtures("_filtered")
def test_the_probes_notice_a_component_that_the_filter_never_saw(monkeypatch):
    from mpipca.engine.divided import Vectors

    gaussian = Vectors.gaussian
    monkeypatch.setattr(Vectors, "gaussian", lambda *given: gaussian(*given) * (np.arange(300) > 0))
    values = np.linalg.qr(np.c_[np.ones(500), np.random.default_rng(0).normal(size=(500, 300))]).Q[:, 1:]
    deviations = np.r_[0.5, np.arange(1, 300) ** -0.5]
    values[:, 0], values[:2] = 0, 0  # so that not even rounding brings the first feature in
    values[2:] -= values[2:].mean(axis=0)
    values[:2, 0] = np.sqrt(0.5), -np.sqrt(0.5)
    model = fit_pca(values * deviations, 8)
    np.testing.assert_allclose(model.explained_variance, svd(values * deviations)[0][:8], 1e-6)


def test_three_million_features_fit_in_two_gigabytes_a_rank():
    plan = record("pca --dry-run --shape 3000000x3000000 --ranks 4096 -k 20 --memory 2G")
    assert plan["memory_per_rank_bytes"] <= 2 * 2**30


def test_the_memory_of_the_basis_falls_with_the_ranks():
    job = "pca --dry-run --shape 1000000x200000 -k 200 --mode krylov --split rows --memory 16G --ranks"
    few, many = (record(job, ranks)["memory_per_rank_bytes"] for ranks in (2, 64))
    assert many < few / 2


@pytest.mark.mpi
@pytest.mark.parametrize("job", ["pca -k 3 --mode krylov", "pca -k 3 --split columns", "kmeans -k 3"])
@pytest.mark.quick_cases(1)
def test_the_phases_add_up_to_the_total(job):
    slow = """
import time, mpipca.api.inputs as inputs
opened = inputs._open
inputs._open = lambda *given: (time.sleep(1), opened(*given))[1]
"""
    cli(job, write("x.h5", decaying(500, 40)), "-o m.h5 --json r.json", ranks=3, patch=slow)
    facts = json.loads(Path("r.json").read_text())
    total = facts["seconds"].pop("total")
    assert sum(facts["seconds"].values()) == pytest.approx(total) and min(facts["seconds"].values()) >= 0
    assert 1 <= facts["serial_share"] * total <= total and facts["seconds"]["read"] >= 0.9
