"""Saved summaries merge to the fit over all their rows."""

import shutil

import numpy as np
import pytest
from jobs import cli, refusal
from matrices import assert_exact, decaying, write

from mpipca import InputError, fit_pca

VALUES = decaying(3000, 10, offset=1e7) + np.linspace(0, 3, 3000)[:, None]


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    write(folder / "x.h5", VALUES)
    for number, (rows, ranks) in enumerate([("0:1", None), ("1:1200", 3), ("1200:", 2)]):
        cli("summarize", folder / "x.h5", "--row-range", rows, "-o", folder / f"{number}.h5", ranks=ranks)
    return [folder / f"{number}.h5" for number in range(3)]


@pytest.mark.mpi
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
@pytest.mark.parametrize(("centre", "standardize"), [(True, False), (True, True), (False, True)])
def test_any_order_gives_the_whole_fit(parts, order, centre, standardize):
    k = 10 if centre else 1
    model = fit_pca([parts[i] for i in order], k, subtract_mean=centre, standardize=standardize)
    assert_exact(model.explained_variance, VALUES, centre=centre, standardize=standardize)
    whole = fit_pca(VALUES, k, subtract_mean=centre, standardize=standardize)
    np.testing.assert_allclose(model.transform(VALUES), whole.transform(VALUES), atol=1e-7)
    assert model.n_samples == 3000 and model.record["passes"] == 0


def test_power_runs_on_summaries_and_krylov_cannot(parts):
    np.testing.assert_allclose(
        fit_pca(parts, 3, mode="power").explained_variance, fit_pca(VALUES, 3).explained_variance, rtol=1e-6
    )
    with pytest.raises(InputError, match="needs the rows themselves"):
        fit_pca(parts, 3, mode="krylov")
    with pytest.raises(InputError, match="`columns` belongs to summarize"):
        fit_pca(parts, 3, columns="0:5")


def test_the_same_rows_twice_are_refused_even_from_a_copy(parts):
    assert "count twice" in refusal("pca", parts[1], parts[2], parts[1], "-k 1 -o m.h5")
    cli(
        "summarize", shutil.copy(parts[0].with_name("x.h5"), "copy.h5"), "--row-range 1100:1300 -o overlap.h5"
    )
    assert "both hold rows 1100:1200" in refusal("pca", parts[1], "overlap.h5 -k 1 -o m.h5")


@pytest.mark.parametrize(
    ("flags", "message"), [("--columns 0:9", "9 features, not 10"), ("--log1p", "log1p differs")]
)
def test_summaries_that_do_not_match(parts, flags, message):
    cli("summarize", write("y.h5", VALUES + 1), flags, "-o other.h5")
    assert message in refusal("pca", parts[1], "other.h5 -k 1 -o m.h5")
    assert "no summary" in refusal("pca", parts[1], "y.h5 -k 1 -o m.h5")
