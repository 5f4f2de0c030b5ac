"""Jobs whose data is larger than their memory: what they refuse, choose and repeat."""

import re

import anndata
import numpy as np
import pandas as pd
import pytest
from fields import cells
from jobs import cli, record
from matrices import blobs, decaying, read, svd, write
from scipy import sparse

from mpipca import InputError, fit_kmeans, fit_pca
from mpipca.preparation.pipeline import Preparation
from mpipca.sources.stores.inflating import Inflater

pytestmark = pytest.mark.filterwarnings("ignore::mpipca.MpipcaWarning")


@pytest.fixture
def decoded(monkeypatch):
    """The chunks that are decoded, each as often as it is."""
    chunks, inflated = [], Inflater._inflated

    def noting(inflater, dataset, corner, *rest):
        chunks.append((dataset.name, corner))
        return inflated(inflater, dataset, corner, *rest)

    monkeypatch.setattr(Inflater, "_inflated", noting)
    return chunks


@pytest.mark.parametrize(
    ("fit", "options"),
    [
        (fit_pca, {"mode": "krylov", "center_by": "obs/group", "max_passes": 3}),
        (fit_pca, {"mode": "regular", "center_by": "obs/group", "standardize": True, "clip": 3}),
        (fit_pca, {"split": "columns", "center_by": "obs/group", "missing": "drop-rows"}),
        (fit_pca, {"min_cells": 2, "log1p": True, "variable_genes": 700, "center_by": "obs/group"}),
        (fit_kmeans, {"center_by": "obs/group", "max_iter": 1, "tol": 1}),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("memory", ["100K", "3M"])
@pytest.mark.quick_cases(6)
def test_a_refusal_names_enough_memory_the_first_time(fit, options, form, memory):
    values = np.random.default_rng(0).poisson(0.2, (900, 1000)).astype(np.float32)
    obs = pd.DataFrame({"group": np.arange(900) % 300}, np.arange(900).astype(str))
    anndata.AnnData(form(values), obs).write_h5ad("c.h5ad")
    with pytest.raises(InputError, match="Give memory=") as refused:
        fit("c.h5ad", 3, memory=memory, **options)
    enough = re.search(r"Give memory='(.*?)'", str(refused.value))[1]
    assert fit("c.h5ad", 3, memory=enough, **options).n_samples == 900


def test_a_short_cache_prepares_no_row_that_is_not_wanted(monkeypatch):
    write("x.h5", blobs(200_000, 32, 40, dtype=np.float32)[0])
    counts, prepare = [], Preparation.read

    def counting(*arguments):
        rows = prepare(*arguments)
        counts.append(len(rows))
        return rows

    monkeypatch.setattr(Preparation, "read", counting)
    model = fit_kmeans("x.h5", 40, metric="cosine", memory="60M", threads=1)
    assert sum(counts) / 200_000 < model.record["passes"] + 1
    np.testing.assert_allclose(model.inertia, fit_kmeans("x.h5", 40, metric="cosine").inertia, 1e-9)


def test_the_record_counts_the_passes_that_a_short_cache_costs(decoded):
    write("x.h5", blobs(200_000, 32, 40)[0], chunks=(5000, 32), compression="gzip", compression_opts=1)
    passes = fit_kmeans("x.h5", 40, memory="50M", threads=1).record["passes"]
    assert len(decoded) / len(set(decoded)) == pytest.approx(passes, abs=3) and passes < 35


@pytest.mark.parametrize(
    "steps", [{"min_cells": 3, "variable_genes": 30}, {"standardize": True, "clip": 3}], ids=str
)
def test_the_passes_that_learn_share_what_they_decode(decoded, steps):
    cells(20_000).write_h5ad("c.h5ad", compression="gzip")
    model = fit_pca("c.h5ad", 2, log1p=True, threads=1, **steps)
    values = [chunk for chunk in decoded if chunk[0] == "/X/data"]
    assert model.record["passes"] >= 2 and len(values) < 2.5 * len(set(values))


def test_a_model_too_large_for_a_rank_is_used_by_columns_unasked():
    values = decaying(30, 60_000, deviations=np.arange(1, 11) ** -1.0)
    cli("pca", write("x.h5", values), "-k 10 -o m.h5")
    jobs = ["transform m.h5 x.h5 -o s.h5", "evaluate m.h5 x.h5", "inverse m.h5 s.h5 -o back.h5"]
    for memory, split in (("1G", "rows"), ("24M", "columns")):
        assert [record(job, "--memory", memory)["split"] for job in jobs] == [split] * 3
        np.testing.assert_allclose(read("s.h5", "scores").var(axis=0, ddof=1), svd(values)[0][:10])
        np.testing.assert_allclose(read("back.h5", "X"), values, atol=1e-12)


@pytest.mark.parametrize(("limit", "mode"), [(None, "krylov"), (500, "krylov"), (4, "regular")])
def test_only_a_tight_limit_on_passes_changes_the_mode(limit, mode):
    job = "pca --dry-run --shape 10000000x8000 -k 10 --memory 8G" + (
        f" --max-passes {limit}" if limit else ""
    )
    assert record(job)["mode"] == mode


def test_progress_by_columns_counts_columns():
    job = "-k 2 --split columns --progress log -o m.h5"
    assert "of 900 columns" in cli("pca", write("x.h5", decaying(20, 900)), job).stderr
