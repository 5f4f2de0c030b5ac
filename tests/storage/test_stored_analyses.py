"""Stored models of every step give the results stored with them, and every stored checkpoint resumes."""

import shutil

import anndata
import numpy as np
import pytest
import xarray as xr
from jobs import ROOT, cli
from matrices import assert_exact, assert_holds_all_of, read
from stored_analyses import ANALYSES, fit, reset_times

from mpipca import fit_pca, load_model
from mpipca.engine.checkpoints.journal import Journal

pytestmark = pytest.mark.filterwarnings("ignore::mpipca.MpipcaWarning")

FOLDERS = sorted(ROOT.glob("tests/stored/*/analyses"))
CHECKPOINTS = [path for folder in FOLDERS for path in sorted(folder.glob("*.checkpoint-*"))]
MODELS = pytest.mark.parametrize(
    "model_file",
    [path for folder in FOLDERS for name in ANALYSES if (path := folder / f"{name}.h5").exists()],
    ids=lambda path: f"{path.parts[-3]}-{path.stem}",
)


def copy_here(folder):
    shutil.copytree(folder, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.checkpoint-*"))
    reset_times()


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.parent.name)
def _stored_files(request):
    copy_here(request.param)


def loaded(path):
    if path.endswith(".bed"):
        cli("convert", path, "-o counts.h5")
        return read("counts.h5", "X")
    return {"npy": np.load, "nc": xr.load_dataarray, "h5ad": anndata.read_h5ad}[path.split(".")[1]](path)


def assert_same_fit(model, stored, tolerance):
    names = ("components", "explained_variance") if model.kind == "pca" else ("cluster_centers", "inertia")
    for name in names:
        np.testing.assert_allclose(getattr(model, name), getattr(stored, name), tolerance, tolerance)


def tolerance_of(name):
    return 1e-4 if name.startswith("single") else 1e-7


@MODELS
def test_a_model_gives_its_stored_results(model_file):
    copy_here(model_file.parent)
    name = model_file.stem
    model, path = load_model(f"{name}.h5"), ANALYSES[name][0]
    expected = read(f"{name}.results.h5", "scores" if model.kind == "pca" else "closest_cluster")
    np.testing.assert_allclose(model.transform(loaded(path)), expected, atol=1e-9)
    assert_same_fit(fit(name), model, tolerance_of(name))


@pytest.mark.usefixtures("_stored_files")
@pytest.mark.parametrize("split", ["rows", "columns"])
@pytest.mark.parametrize("name", ["batches", "anomalies-by-columns", "rotated", "filled"])
@pytest.mark.quick_cases(6)
def test_the_commands_give_the_stored_results(name, split):
    cli(f"transform {name}.h5 {ANALYSES[name][0]} -o scores.h5 --split", split)
    np.testing.assert_allclose(read("scores.h5", "scores"), read(f"{name}.results.h5", "scores"), atol=1e-9)
    cli(f"inverse {name}.h5 {name}.results.h5 -o back.h5 --split", split)
    np.testing.assert_allclose(read("back.h5", "X"), read(f"{name}.back.h5", "X"), atol=1e-9)


@MODELS
def test_saving_a_model_again_loses_nothing(model_file):
    copy_here(model_file.parent)
    name = model_file.stem
    load_model(f"{name}.h5").save("again.h5")
    assert_holds_all_of("again.h5", f"{name}.h5")


@pytest.mark.usefixtures("_stored_files")
def test_a_summary_of_prepared_cells_merges_with_a_new_one():
    cli("summarize cells.h5ad --row-range 50: --min-genes 8 --normalize-total 100 --log1p -o new.h5")
    counts = loaded("cells.h5ad").X.toarray().astype(float)
    counts = counts[(counts > 0).sum(axis=1) >= 8]
    rows = np.log1p(100 * counts / counts.sum(axis=1, keepdims=True))
    assert_exact(fit_pca(["summary.h5", "new.h5"], 3).explained_variance, rows)


@pytest.mark.parametrize("path", CHECKPOINTS, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
@pytest.mark.quick_cases(40)
def test_a_checkpoint_resumes_within_its_pass(path, monkeypatch):
    copy_here(path.parent)
    shutil.copy(path, "c.h5")
    name, finished = path.name.split(".")[0], read("c.h5", "finished_rows").tolist()
    begin_pass, taken_up = Journal.begin_pass, []

    def noting(*arguments):
        label, done, state = begin_pass(*arguments)
        taken_up.extend(map(list, done))
        return label, done, state

    monkeypatch.setattr(Journal, "begin_pass", noting)
    model = fit(name, checkpoint="c.h5")
    assert_same_fit(model, load_model(f"{name}.h5"), tolerance_of(name))
    assert taken_up == finished
