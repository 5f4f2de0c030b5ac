"""Test data, and answers computed without mpipca."""

import h5py
import numpy as np
import pandas as pd

SPLITS = ["rows", "columns"]


def write(path, values, name="X", **layout):
    with h5py.File(path, "a") as file:
        file.create_dataset(name, data=values, **layout)
    return path


def read(path, name):
    with h5py.File(path) as file:
        return file[name][()] if name in file else file.attrs[name]


def assert_holds_all_of(copy, original):
    """Every array and attribute is equal, but for the versions that wrote the files."""
    with h5py.File(original) as old, h5py.File(copy) as new:
        names = []
        old.visit(names.append)
        for name in names:
            if isinstance(old[name], h5py.Dataset):
                np.testing.assert_array_equal(new[name][()], old[name][()], name)
        for name in set(old.attrs) - {"format_version", "mpipca_version"}:
            np.testing.assert_array_equal(new.attrs[name], old.attrs[name], name)


def decaying(n, d, seed=0, offset=0.0, dtype=np.float64, deviations=None):
    random = np.random.default_rng(seed)
    deviations = np.arange(1, min(d, 64) + 1) ** -0.7 if deviations is None else np.asarray(deviations)
    basis = np.linalg.qr(random.standard_normal((d, len(deviations)))).Q
    return (random.standard_normal((n, len(deviations))) * deviations @ basis.T + offset).astype(dtype)


def blobs(n, d, k, seed=0, spread=10.0, dtype=np.float64):
    """Rows sorted by class, and their classes."""
    random = np.random.default_rng(seed)
    classes = np.arange(n) * k // n
    return (spread * random.standard_normal((k, d))[classes] + random.standard_normal((n, d))).astype(
        dtype
    ), classes


def prepared(values, centre=True, standardize=False):
    rows = np.array(values, np.float64).reshape(len(values), -1)
    for _ in range(2 * centre):  # the second time removes the first mean's rounding
        rows -= rows.mean(axis=0)
    return rows / np.sqrt((rows**2).sum(axis=0) / (len(rows) - 1)) if standardize else rows


def svd(values, centre=True, standardize=False):
    """Variances and components."""
    _, singular, components = np.linalg.svd(prepared(values, centre, standardize), full_matrices=False)
    return singular**2 / (len(values) - 1), components


def variances_of(values):
    return svd(values)[0]


def assert_exact(found, values, **how):
    """The bound promised for float64."""
    expected = svd(values, **how)[0]
    np.testing.assert_allclose(found, expected[: len(found)], rtol=1e-10, atol=1e-14 * expected[0])


def residuals(model, values, **how):
    rows = prepared(values, **how)
    images = (model.components @ rows.T) @ rows / (len(rows) - 1)
    variances = model.explained_variance
    return np.linalg.norm(images - variances[:, None] * model.components, axis=1) / variances


def assign(values, centres):
    """Labels and squared distances, by float64 differences."""
    rows = np.asarray(values, np.float64)
    squares = np.array([((rows - centre) ** 2).sum(axis=1) for centre in centres])
    return squares.argmin(axis=0), squares.min(axis=0)


def inertia_of_classes(values, classes):
    return sum((prepared(values[classes == one]) ** 2).sum() for one in np.unique(classes))


def regression_residuals(values, groups, times=None, weights=None):
    """The rows less their groups' means and any trend, by least squares."""
    rows = np.asarray(values, float).reshape(len(values), -1)
    design = pd.get_dummies(np.asarray(groups)).to_numpy(float)
    design = design if times is None else np.column_stack([design, times - np.mean(times)])
    root = np.ones((len(rows), 1)) if weights is None else np.sqrt(weights)[:, None]
    return rows - design @ np.linalg.lstsq(root * design, root * rows)[0]
