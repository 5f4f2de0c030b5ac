"""Files of every format version open whole, and newer ones are refused."""

import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from jobs import ROOT, cli, record, refusal
from make_stored import STOPPED, checkpointed
from matrices import assert_exact, assert_holds_all_of, assign, blobs, inertia_of_classes, prepared, read, svd

from mpipca import fit_pca, load_model
from mpipca.storage.migrations import FORMAT_VERSION


@pytest.fixture(params=range(1, FORMAT_VERSION + 1), ids="v{}".format)
def rows(request):
    """The rows from which the files were made. Copies of the files are in the current folder."""
    shutil.copytree(ROOT / f"tests/stored/v{request.param}", ".", dirs_exist_ok=True)
    os.utime("rows.npy", (0, 0))
    return np.load("rows.npy")


def test_a_pca_model_and_its_outputs(rows):
    model, components = load_model("pca.h5"), svd(rows)[1][:2]
    assert_exact(model.explained_variance, rows)
    np.testing.assert_allclose(np.abs(model.transform(rows)), np.abs(prepared(rows) @ components.T))
    np.testing.assert_allclose(model.transform(rows), read("scores.h5", "scores"))
    cli("inverse pca.h5 scores.h5 -o back.h5")
    np.testing.assert_allclose(
        read("back.h5", "X"), prepared(rows) @ components.T @ components + rows.mean(0)
    )
    np.testing.assert_allclose(read("back.h5", "X"), read("reconstruction.h5", "X"))


def test_a_model_with_names_scale_and_filled_gaps(rows):
    table, model = pd.read_csv("table.csv"), load_model("pca-table.h5")
    scores = prepared(table.fillna(table.mean()), standardize=True) @ model.components.T
    np.testing.assert_allclose(model.transform(table[["c", "a", "b"]]), scores / scores.std(axis=0, ddof=1))


def test_a_model_with_a_grid_a_mask_and_weights(rows):
    cli("transform pca-field.h5 field.nc -o field-scores.h5")
    cli("inverse pca-field.h5 field-scores.h5 -o back.nc")
    field, back = xr.load_dataarray("field.nc"), xr.load_dataarray("back.nc")
    xr.testing.assert_equal(back.isnull(), field.isnull())
    weighted = (field * np.sqrt(np.cos(np.radians(field.lat)))).values.reshape(len(field), -1)[:, 1:]
    assert_exact(read("field-scores.h5", "scores").var(axis=0, ddof=1), weighted)


def test_a_kmeans_model_and_its_assignments(rows):
    model = load_model("kmeans.h5")
    labels, squares = assign(rows, model.cluster_centers)
    assert model.inertia == pytest.approx(squares.sum())
    assert record("evaluate kmeans.h5 rows.npy")["ssd"] == pytest.approx(squares.sum())
    np.testing.assert_array_equal(model.transform(rows), labels)
    np.testing.assert_array_equal(read("assignments.h5", "closest_cluster"), labels)


@pytest.mark.parametrize("name", ["pca", "pca-table", "pca-field", "kmeans"])
def test_saving_a_model_again_loses_nothing(rows, name):
    load_model(f"{name}.h5").save("again.h5")
    assert_holds_all_of("again.h5", f"{name}.h5")


def test_outputs_are_inputs(rows):
    for path in ("data.h5", "scores.h5", "reconstruction.h5"):
        assert_exact(fit_pca(path, 2).explained_variance, rows)


def test_a_summary_merges_with_a_new_one(rows):
    cli("summarize rows.npy --row-range 50: -o new.h5")
    assert_exact(record("pca summary.h5 new.h5 -k 3 -o model.h5")["explained_variance"], rows)
    cli("summarize rows.npy --row-range 40: -o overlapping.h5")
    refusal("pca summary.h5 overlapping.h5 -k 3 -o model.h5")


@pytest.mark.parametrize("name", STOPPED)
def test_a_checkpoint_resumes(rows, name):
    resumed = record(checkpointed(name))
    assert resumed["resumed_rows"] > 0
    if "inertia" in resumed:
        assert resumed["inertia"] == pytest.approx(inertia_of_classes(rows, blobs(120, 6, 3)[1]), rel=1e-3)
    else:
        expected = record(checkpointed(name))["explained_variance"] if name == "randomized" else svd(rows)[0]
        np.testing.assert_allclose(resumed["explained_variance"], expected[:2], rtol=1e-7)


def test_a_study_gives_its_report(rows):
    cli("scale report study")
    seconds = json.loads(Path("study/runs/2x1-120x6-0.json").read_text())["seconds"]["total"]
    assert pd.read_csv("study/results.csv").set_index("ranks").seconds[2] == pytest.approx(seconds, rel=1e-3)


@pytest.mark.parametrize(
    ("path", "command"),
    [
        ("pca.h5", "transform pca.h5 rows.npy -o out.h5"),
        ("kmeans.h5", "info kmeans.h5"),
        ("scores.h5", "inverse pca.h5 scores.h5 -o out.h5"),
        ("assignments.h5", "info assignments.h5"),
        ("data.h5", "pca data.h5 -k 1 -o out.h5"),
        ("summary.h5", "pca summary.h5 -k 1 -o out.h5"),
        pytest.param("checkpoint-regular.h5", checkpointed("regular"), id="checkpoint"),
    ],
)
@pytest.mark.quick_cases(8)
def test_a_newer_file_is_refused_and_kept(rows, path, command):
    with h5py.File(path, "a") as file:
        file.attrs["format_version"] = FORMAT_VERSION + 1
    assert "Upgrade mpipca" in refusal(command)
    assert read(path, "format_version") == FORMAT_VERSION + 1


def test_a_newer_study_is_refused(rows):
    Path("study/study.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    assert "Upgrade" in refusal("scale report study")


@pytest.mark.parametrize("name", ["checkpoint-regular.h5", "summary.h5", "kmeans.h5"])
def test_info_describes_a_stored_file(rows, name):
    assert "format_version" in cli("info", name).stdout
