"""The commands and their files, as users meet them."""

import csv
import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from jobs import cli, record, refusal
from matrices import assign, blobs, decaying, prepared, read, svd, write

from mpipca import InputError, fit_kmeans, fit_pca, load_model

VALUES = decaying(400, 12, offset=5) * np.arange(1, 13)


@pytest.fixture(autouse=True)
def _data():
    write("x.h5", VALUES.reshape(400, 3, 4))


def test_a_fit_prints_its_table_and_writes_its_record_and_model():
    out = cli(
        "pca x.h5 --num-components 3 --algorithm-mode regular --standardize -o m.h5 --json r.json"
    ).stdout
    assert all(word in out for word in ("component", "cumulative", "1 rank x", "compute"))
    facts = json.loads(Path("r.json").read_text())
    assert (
        facts | {"command": "pca", "mode": "regular", "n_samples": 400, "n_features": 12, "passes": 1}
        == facts
    )
    assert facts.keys() >= {"ranks", "threads", "n_iter", "converged", "resumed_rows", "peak_rss_bytes"}
    assert facts["seconds"].keys() == {"read", "compute", "communicate", "solve", "write", "other", "total"}
    variances = svd(VALUES, standardize=True)[0]
    np.testing.assert_allclose(facts["explained_variance"], variances[:3])
    with h5py.File("m.h5") as file:
        assert [file.attrs[name] for name in ("format", "format_version", "kind", "standardize")] == [
            "mpipca",
            3,
            "pca",
            True,
        ]
        assert list(file.attrs["feature_shape"]) == [3, 4] and file.attrs["total_variance"] == pytest.approx(
            12
        )
        np.testing.assert_allclose(file["singular_values"], np.sqrt(399 * variances[:3]))
        np.testing.assert_allclose(file["scale"], VALUES.std(axis=0, ddof=1))


@pytest.mark.mpi
@pytest.mark.parametrize("flags", ["", "--standardize --whiten", "--no-subtract-mean --standardize"])
@pytest.mark.quick_cases(1)
def test_transform_inverse_and_evaluate(flags):
    rows = prepared(VALUES, "--no-subtract-mean" not in flags, "--standardize" in flags)
    cli("pca x.h5 -k 12 -o m.h5", flags)
    cli("transform m.h5 x.h5 -o s.h5", ranks=3)
    cli("inverse m.h5 s.h5 -o back.h5", ranks=2)
    model = load_model("m.h5")
    expected = rows @ model.components.T / (np.sqrt(model.explained_variance) if "--whiten" in flags else 1)
    np.testing.assert_allclose(read("s.h5", "scores"), expected, atol=1e-10)
    np.testing.assert_allclose(read("back.h5", "X"), VALUES.reshape(400, 3, 4), atol=1e-10)
    error = record("evaluate m.h5 x.h5 -k 4", ranks=2)["reconstruction_error"]
    assert error == pytest.approx(np.square(np.linalg.svd(rows).S[4:]).sum() / 400, rel=1e-9)
    cli("inverse m.h5 s.h5 -k 4 -o four.h5")
    np.testing.assert_allclose(read("four.h5", "X"), model.inverse(expected[:, :4]), atol=1e-10)


@pytest.mark.mpi
def test_pca_then_kmeans_then_assignments():
    values, _ = blobs(3000, 30, 5)
    cli("pca", write("blobs.h5", values), "-k 4 -o m.h5")
    cli("transform m.h5 blobs.h5 -o s.h5")
    assert "inertia" in cli("kmeans s.h5 -k 5 -o c.h5", ranks=2).stdout
    cli("transform c.h5 s.h5 -o a.h5", ranks=3)
    labels, squares = assign(read("s.h5", "scores"), read("c.h5", "cluster_centers"))
    assert list(read("c.h5", "cluster_sizes")) == [600] * 5
    np.testing.assert_array_equal(read("a.h5", "closest_cluster"), labels)
    np.testing.assert_allclose(read("a.h5", "distance_to_cluster"), np.sqrt(squares))
    measured = record("evaluate c.h5 s.h5", ranks=2)
    assert (measured["ssd"], measured["msd"]) == pytest.approx((squares.sum(), squares.mean()), rel=1e-12)
    assert "k-means of 3,000 rows" in cli("info c.h5").stdout
    assert "needs a PCA model" in refusal("inverse c.h5 s.h5 -o b.h5")


def test_csv_outputs_hold_every_digit_and_read_back():
    cli("pca x.h5 -k 12 -o m.h5")
    cli("transform m.h5 x.h5 -o s.csv")
    cli("inverse m.h5 s.csv -o back.csv")
    with open("s.csv") as file:
        assert next(csv.reader(file))[:2] == ["PC1", "PC2"]
    np.testing.assert_allclose(np.loadtxt("back.csv", delimiter=",", skiprows=1), VALUES, atol=1e-12)


def test_input_that_does_not_fit_the_model():
    cli("pca x.h5 -k 3 -o m.h5")
    assert "11 features, not 3 x 4" in refusal("transform m.h5", write("y.h5", VALUES[:, 1:]), "-o s.h5")
    assert "4 x 3 features" in refusal("evaluate m.h5", write("z.h5", VALUES.reshape(400, 4, 3)))
    assert "has 3 components" in refusal("transform m.h5 x.h5 -k 4 -o s.h5")
    assert "only 3 components" in refusal("inverse m.h5 y.h5 -o b.h5")


@pytest.mark.mpi
def test_generated_data_has_its_known_answer_on_any_ranks():
    cli("generate a.h5 --rows 60000 --features 40 --offset 7")
    cli("generate b.h5 --rows 60000 --features 40 --offset 7", ranks=3)
    np.testing.assert_array_equal(read("a.h5", "X"), read("b.h5", "X"))
    np.testing.assert_allclose(
        svd(read("a.h5", "X"))[0][:8], read("a.h5", "truth/explained_variance")[:8], rtol=0.03
    )
    cli("generate c.h5 --rows 9000 --features 6 --kind blobs --clusters 4")
    assert assign(read("c.h5", "X"), read("c.h5", "truth/cluster_centers"))[1].mean() == pytest.approx(
        6, rel=0.03
    )


def test_a_dry_run_reads_no_rows_and_writes_nothing():
    write("bad.h5", np.full((5000, 40), np.nan))
    plan = record("pca bad.h5 -k 3 -o m.h5 --dry-run")
    assert (plan["mode"], plan["passes"], plan["message_bytes"]) == ("regular", 1, 8 * (40 * 40 + 41))
    assert (
        record("kmeans --dry-run --shape 1000000x64 --ranks 8 -k 256 --memory 128M")["memory_per_rank_bytes"]
        <= 2**27
    )
    assert not Path("m.h5").exists()


def test_info():
    assert all(word in cli("info").stdout for word in ("MPI", "BLAS", "cores", "numpy"))
    assert record("info x.h5") | {
        "n_samples": 400,
        "feature_shape": [3, 4],
        "stored as": "float64, contiguous",
    } == record("info x.h5")


@pytest.mark.parametrize(("style", "expected"), [("log", "s left"), ("bar", "rows/s"), ("none", "")])
def test_progress_goes_to_standard_error(style, expected):
    done = cli("pca x.h5 -k 1 -o m.h5 --json - --threads 1 --progress", style)
    assert json.loads(done.stdout)["passes"] == 1
    assert expected in done.stderr and bool(done.stderr) == bool(expected)


def test_sagemaker_hyperparameters():
    settings = {
        "feature_dim": "12",
        "num_components": "3",
        "mini_batch_size": "100",
        "subtract_mean": "False",
    }
    Path("pca.json").write_text(json.dumps(settings))
    facts = record("pca x.h5 --hyperparameters pca.json -k 2 -o m.h5")
    assert facts["mode"] == "regular"
    np.testing.assert_allclose(facts["explained_variance"], svd(VALUES, centre=False)[0][:2])
    settings = {
        "feature_dim": "12",
        "k": "4",
        "eval_metrics": '["msd","ssd"]',
        "force_dense": "True",
        "_kvstore": "auto",
    }
    settings |= {
        "extra_center_factor": "auto",
        "local_lloyd_tol": "0.0001",
        "init_method": "kmeans++",
        "epochs": "2",
    }
    model = fit_kmeans(VALUES, hyperparameters=settings)
    assert (model.mode, len(model.cluster_sizes), model.n_iter) == ("minibatch", 4, 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_component": "3"}, "Did you mean 'num_components'"),
        ({"num_components": "3", "feature_dim": "11"}, "first column as a label"),
        ({"num_components": "three"}, "num_components cannot be 'three'"),
        ("absent.json", "Cannot read the hyperparameters"),
    ],
)
def test_bad_hyperparameters(settings, message):
    with pytest.raises(InputError, match=message):
        fit_pca(VALUES, hyperparameters=settings)
