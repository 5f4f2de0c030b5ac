"""NumPy and MATLAB files."""

import os

import h5py
import numpy as np
import pytest
from jobs import cli
from matrices import assert_exact, decaying, read
from scipy import io, sparse

from mpipca import InputError, fit_pca

CUBE = decaying(3000, 24).reshape(3000, 4, 6)


@pytest.mark.mpi
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("axis", [0, 2])
def test_npy_in_either_order(order, axis):
    np.save("x.npy", np.array(np.moveaxis(CUBE, 0, axis), ">f4", order=order))
    cli("convert x.npy -o x.h5 --sample-axis", axis, ranks=2)
    np.testing.assert_array_equal(read("x.h5", "X"), CUBE.astype("f4"))


def test_npy_that_is_cut_off_or_pickled():
    np.save("cut.npy", CUBE)
    os.truncate("cut.npy", 9000)
    np.save("objects.npy", np.array([{}, 1], object))
    for name in ("cut.npy", "objects.npy"):
        with pytest.raises(InputError, match="truncated, or holds Python objects"):
            fit_pca(name, 1)


def test_matlab_7_3_stores_the_transpose():
    with h5py.File("x.mat", "w", userblock_size=512) as file:
        for name, values in (("cube", CUBE), ("rate", np.ones((1, 1)))):
            file.create_dataset(name, data=values.T).attrs["MATLAB_class"] = np.bytes_("double")
    with open("x.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    np.testing.assert_allclose(fit_pca("x.mat", 3).components, fit_pca(CUBE, 3).components, atol=1e-10)


def test_older_matlab_dense_sparse_and_too_large():
    flat = CUBE.reshape(3000, 24)
    io.savemat(
        "x.mat",
        {"cube": CUBE, "few": sparse.csc_array(flat * (flat > 0.3)), "note": "text"},
        do_compression=True,
    )
    assert_exact(fit_pca("x.mat", 3, dataset="cube").explained_variance, CUBE)
    assert_exact(fit_pca("x.mat", 3, dataset="few").explained_variance, flat * (flat > 0.3))
    with pytest.raises(InputError, match=r"loaded whole.*-v7\.3"):
        fit_pca("x.mat", 3, dataset="cube", memory="100K")


@pytest.mark.parametrize("name", ["array_v73.mat", "array_v7_not_hdf5.mat"])
def test_rows_as_matlab_shows_them(shared, name):
    cli("convert", shared / "matlab" / name, "--dataset a2x2 -o x.h5")
    assert read("x.h5", "X").tolist() == [[1, 3], [4, 2]]
