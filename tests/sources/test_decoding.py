"""Deflated chunks, packed values and log counts: the fast paths give what h5py and float64 give."""

import anndata
import h5py
import netCDF4
import numpy as np
import pytest
from jobs import record, refusal
from matrices import decaying, svd, write
from scipy import sparse

from mpipca import InputError, fit_pca
from mpipca.kernels import compiled
from mpipca.sources.stores.hdf5 import HDF5Store
from mpipca.sources.stores.inflating import Inflater


@pytest.mark.parametrize("seed", range(12))
def test_any_box_of_any_layout(seed):
    random = np.random.default_rng(seed)
    values = random.integers(100, size=(50, 41, 37)).astype(random.choice(["u1", "<i2", ">i2", "f4", ">f8"]))
    chunks = tuple(random.integers(16, 38, 3).tolist())
    write("x.h5", values, chunks=chunks, compression="gzip", shuffle=bool(seed % 2))
    box = tuple(slice(*sorted(random.choice(size + 1, 2, replace=False).tolist())) for size in values.shape)
    with h5py.File("x.h5") as file:
        np.testing.assert_array_equal(Inflater.of(file["X"]).read(file["X"], box), values[box])


@pytest.mark.filterwarnings("ignore:.*never written")
def test_absent_and_unfiltered_chunks_are_left_to_hdf5():
    values = decaying(300, 20)
    with h5py.File("x.h5", "w") as file:
        dataset = file.create_dataset("X", values.shape, float, chunks=(100, 20), compression=1, fillvalue=7)
        dataset[:100], values[200:] = values[:100], 7
        dataset.id.write_direct_chunk((100, 0), values[100:200].tobytes(), filter_mask=1)
    with h5py.File("x.h5") as file:
        store = HDF5Store(file["X"])
    for start in (0, 100, 200):
        np.testing.assert_array_equal(store.slab(start, start + 100), values[start : start + 100])


@pytest.mark.parametrize("fletcher32", [False, True])
def test_a_flipped_bit_is_caught_by_the_checksum(fletcher32):
    write(
        "x.h5",
        decaying(300, 20),
        chunks=(100, 20),
        compression="gzip",
        compression_opts=0,
        fletcher32=fletcher32,
    )
    with h5py.File("x.h5") as file:
        place = file["X"].id.get_chunk_info(1).byte_offset + 1000  # inside values that are stored as they are
    content = np.memmap("x.h5", np.uint8)
    content[place] ^= 1
    content.flush()
    with pytest.raises(InputError, match="damaged"):
        fit_pca("x.h5", 2)


@pytest.mark.usefixtures("_small_jobs_in_single")
@pytest.mark.parametrize("kernels", compiled.available())
@pytest.mark.parametrize("mode", ["regular", "krylov"])
@pytest.mark.parametrize("standardize", [False, True])
def test_packed_values_keep_the_float32_bound_at_a_large_offset(monkeypatch, kernels, mode, standardize):
    monkeypatch.setenv("MPIPCA_KERNELS", kernels)
    codes = (decaying(900, 80) * 3000).astype(np.int16)
    codes[:, 3], codes[:, 5] = -32768, 17
    with netCDF4.Dataset("x.nc", "w") as file:
        dimensions = [file.createDimension(*pair).name for pair in (("time", 900), ("cell", 80))]
        field = file.createVariable("p", "i2", dimensions, "zlib", chunksizes=(64, 80), fill_value=-32768)
        field[:] = codes
        field.setncatts(
            {"scale_factor": 1e-5, "add_offset": 101325.3}
        )  # float32 would tell no two values apart
    model = fit_pca("x.nc", 4, mode=mode, standardize=standardize)
    assert (model.record["precision"], model.record["kernels"]) == ("float32", kernels)
    expected = svd(np.delete(codes, [3, 5], axis=1) * 1e-5, standardize=standardize)[0]
    np.testing.assert_allclose(model.explained_variance, expected[:4], rtol=1e-5)
    assert model.total_variance == pytest.approx(expected.sum(), rel=1e-5)


@pytest.mark.usefixtures("_small_jobs_in_single")
@pytest.mark.parametrize("mode", ["regular", "krylov"])
@pytest.mark.parametrize(("base", "precision"), [(0, "float32"), (10**7, "float64")])
def test_log_counts_are_rounded_only_where_that_keeps_the_bound(mode, base, precision):
    counts = base + np.random.default_rng(0).poisson(np.exp(3 * decaying(2000, 60))).astype(np.float32)
    anndata.AnnData(sparse.csr_matrix(counts)).write_h5ad("x.h5ad", compression="gzip")
    model = fit_pca("x.h5ad", 3, log1p=True, mode=mode)
    assert model.record["precision"] == precision
    np.testing.assert_allclose(model.explained_variance, svd(np.log1p(counts, dtype=float))[0][:3], rtol=1e-6)


def test_the_kernels_are_compiled_named_and_can_be_chosen():
    assert record("info")["kernels"] == compiled.available()[-1] != "numpy"
    assert record("info", env={"MPIPCA_KERNELS": "portable"})["kernels"] == "portable"
    assert "numpy, portable" in refusal("info", env={"MPIPCA_KERNELS": "fastest"})
