"""A whole-number weight equals that many copies of the row."""

import numpy as np
import pytest
from matrices import blobs, decaying, prepared, svd
from scipy import sparse

from mpipca import fit_kmeans, fit_pca


@pytest.mark.parametrize("mode", ["regular", "power", "krylov", "tsqr"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(700, 30), (40, 90)])
@pytest.mark.parametrize("standardize", [False, True])
def test_weighted_pca_is_that_of_repeated_rows(mode, form, shape, standardize):
    values, weights = decaying(*shape, offset=2), np.random.default_rng(0).integers(4, size=shape[0])
    values[weights == 0] *= 50
    model = fit_pca(form(values), 3, mode=mode, sample_weight=weights, standardize=standardize, tol=1e-7)
    repeated = values.repeat(weights, axis=0)
    variances = svd(repeated, standardize=standardize)[0]
    np.testing.assert_allclose(model.explained_variance, variances[:3], rtol=1e-9)
    np.testing.assert_allclose(model.explained_variance_ratio, variances[:3] / variances.sum(), rtol=1e-9)
    np.testing.assert_allclose(model.mean, repeated.mean(axis=0))
    np.testing.assert_allclose(model.variance_errors, variances[:3] * np.sqrt(2 / len(repeated)))


@pytest.mark.filterwarnings("ignore:Mode randomized")
@pytest.mark.parametrize("sketch", ["sign", "fjlt"])
def test_a_weighted_sketch_estimates_the_weighted_variance(sketch):
    values, weights = decaying(3000, 8, offset=5), np.arange(3000) % 3
    values[weights == 0] *= 50
    model = fit_pca(values, 1, mode="randomized", sketch=sketch, extra_components=1000, sample_weight=weights)
    assert model.explained_variance[0] == pytest.approx(svd(values.repeat(weights, axis=0))[0][0], rel=0.15)


def test_gaps_are_filled_with_weighted_means():
    values, weights = decaying(200, 4), np.arange(200) % 5
    values[::7, 1] = np.nan
    repeated = values.repeat(weights, axis=0)
    filled = np.where(np.isnan(repeated), np.nanmean(repeated, axis=0), repeated)
    model = fit_pca(values, 4, sample_weight=weights, missing="mean")
    np.testing.assert_allclose(model.explained_variance, svd(filled)[0])


@pytest.mark.parametrize("unit", [1, 1e-6], ids=["copies", "proportions"])
def test_kmeans_standardizes_by_the_weights(unit):
    values, weights = blobs(600, 3, 4)[0], np.arange(600) % 3
    values[weights == 0] = 1e4
    model = fit_kmeans(values, 4, sample_weight=unit * weights, standardize=True)
    repeated = values.repeat(weights, axis=0)
    np.testing.assert_allclose(
        model.scale, prepared(repeated).std(axis=0, ddof=1), rtol=1e-9 if unit == 1 else 1e-3
    )
