"""Options as Python programs pass them."""

from fractions import Fraction

import numpy as np
import pytest
from jobs import cli, refusal, script
from matrices import blobs, decaying, write

from mpipca import InputError, fit_kmeans, fit_pca, load_model

ROWS = blobs(300, 4, 3)[0]


@pytest.mark.parametrize("kind", [np.int8, np.uint8, np.int64, np.uint64, np.array])
@pytest.mark.parametrize("mode", ["auto", "lloyd", "minibatch"])
def test_numpy_integers_act_as_pythons(kind, mode):
    options = {
        "n_clusters": 100,
        "seed": 7,
        "restarts": 2,
        "max_iter": 127,
        "threads": 1,
        "local_lloyd_num_trials": 1,
    }
    model = fit_kmeans(ROWS, mode=mode, **{name: kind(value) for name, value in options.items()})
    assert model.inertia == fit_kmeans(ROWS, mode=mode, **options).inertia


def test_any_kind_of_number_is_stored():
    fit_pca(ROWS, variance=Fraction(1, 2), tol=np.float32(0.125), whiten=np.True_, output="m.h5")
    assert load_model("m.h5").whiten and load_model("m.h5")._options["variance"] == 0.5


@pytest.mark.parametrize("name", ["max_iter", "max_passes", "seed", "threads", "extra_components", "tol"])
def test_a_huge_number_is_refused_before_the_work(name):
    with pytest.raises(InputError, match=name):
        fit_pca("absent.h5", 1, **{name: 10**400})


def test_huge_flags():
    write("x.h5", ROWS)
    assert "too large" in refusal("kmeans x.h5 -k 2 -o m.h5 --max-iter", 2**64)
    cli("kmeans x.h5 -k 2 -o m.h5 --max-iter", 2**63 - 1, "--memory 99999999P")


@pytest.mark.mpi
def test_ranks_compare_their_options_by_value():
    code = """
import numpy as np, mpipca
from mpi4py import MPI
rank = MPI.COMM_WORLD.rank
rows = np.random.default_rng(rank).normal(size=(50, 4))
mpipca.fit_pca(rows, [2, np.int64(2)][rank])
for options in ({"restarts": np.int64(1 + rank)}, {"standardize": np.bool_(rank)}, {"tol": np.float32(rank)}):
    try:
        mpipca.fit_kmeans(rows, 2, **options)
    except mpipca.InputError:
        print("refused", flush=True)
"""
    assert script(code, 2).count("refused") == 6


def test_a_sketch_shows_no_shares():
    write("x.h5", decaying(500, 40))
    assert "%" not in cli("pca x.h5 -k 3 --mode randomized -o m.h5").stdout + cli("info m.h5").stdout
    assert "%" in cli("pca x.h5 -k 3 -o m.h5").stdout


def test_sagemakers_force_dense_and_tolerance():
    assert fit_pca(ROWS, hyperparameters={"num_components": "2", "force_dense": "True"}).mode == "regular"
    # Any step gains less than all of the ssd, however far it moves the centres.
    options = {"mode": "minibatch", "local_lloyd_max_iter": 1, "local_lloyd_init_method": "random"}
    assert fit_kmeans(ROWS, 3, local_lloyd_tol=1, local_lloyd_num_trials=1, seed=2, **options).converged


def test_a_models_methods_point_from_paths_to_the_command():
    model = fit_pca(np.random.default_rng(0).normal(size=(9, 3)), 1)
    for paths in ("x.h5", ["a.h5", "b.h5"]):
        with pytest.raises(InputError, match=r"mpipca\.transform"):
            model.transform(paths)
