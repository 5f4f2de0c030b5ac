"""Parquet lists, Zarr, Matrix Market, loom, .npz, MATLAB structs and folders."""

import gzip
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import zarr
from fields import cells, field
from jobs import cli, record, refusal
from matrices import assert_exact, decaying, read
from scipy import sparse

from mpipca import InputError, MpipcaWarning, fit_pca

pytestmark = pytest.mark.filterwarnings("ignore:.*([Zz]arr|Consolidated)")
CELLS = cells()
COUNTS = CELLS.X.toarray()
KINDS = ["Gene Expression"] * 55 + ["Antibody Capture"] * 5


def write_parts(path, kind=None):
    Path(path).mkdir()
    Path(path, "_SUCCESS").touch()
    for number, part in zip((2, 9, 10, 11), np.split(np.arange(240), [70, 70, 200]), strict=True):
        lists = pa.array(COUNTS[part].tolist(), kind or pa.list_(pa.float32()))
        pq.write_table(pa.table({"id": 2**60 + part, "vector": lists}), f"{path}/part-{number}.parquet", 50)


def write_10x(path):
    Path(path).mkdir()
    with gzip.open(f"{path}/matrix.mtx.gz", "wb") as file:
        scipy.io.mmwrite(file, CELLS.X.T.astype(int))
    pd.Series(CELLS.obs_names).to_csv(f"{path}/barcodes.tsv.gz", header=False, index=False)
    genes = pd.DataFrame({"id": "E" + CELLS.var_names, "name": CELLS.var_names, "kind": KINDS})
    genes.to_csv(f"{path}/features.tsv.gz", sep="\t", header=False, index=False)


def write_loom(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("matrix", data=COUNTS.T, chunks=(16, 16), compression="gzip")
        file["row_attrs/Gene"], file["col_attrs/CellID"] = list(CELLS.var_names), list(CELLS.obs_names)


def write_array_items(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("X", (240,), np.dtype(("f8", (60,))))[...] = COUNTS


def write_anndata_zarr(path, version):
    import anndata

    with anndata.settings.override(zarr_write_format=version):
        CELLS.write_zarr(path)


WRITERS = {
    "lists": write_parts,
    "fixed-lists": lambda path: write_parts(path, pa.list_(pa.float64(), 60)),
    "large-lists": lambda path: write_parts(path, pa.large_list(pa.int16())),
    "2.zarr": lambda path: zarr.create_array(path, data=COUNTS, chunks=(50, 16), zarr_format=2),
    "3.zarr": lambda path: zarr.create_array(path, data=COUNTS, chunks=(25, 20), shards=(50, 60)),
    "group.zarr": lambda path: zarr.create_group(path).create_array("deep/x", data=COUNTS),
    "cells-2.zarr": lambda path: write_anndata_zarr(path, 2),
    "cells-3.zarr": lambda path: write_anndata_zarr(path, 3),
    "10x": write_10x,
    "sparse.mtx": lambda path: scipy.io.mmwrite(path, CELLS.X),
    "dense.mtx": lambda path: scipy.io.mmwrite(path, COUNTS),
    "cells.loom": write_loom,
    "dense.npz": lambda path: np.savez(path, rows=np.asfortranarray(COUNTS), labels=np.arange(240)),
    "packed.npz": lambda path: np.savez_compressed(path, COUNTS),
    **{
        f"{kind}.npz": lambda path, kind=kind: sparse.save_npz(path, CELLS.X.asformat(kind))
        for kind in ("csr", "csc", "coo")
    },
    "struct.mat": lambda path: scipy.io.savemat(
        path, {"rec": {"data": COUNTS, "by": "me"}, "y": np.ones((240, 1))}
    ),
    "sparse.mat": lambda path: scipy.io.savemat(path, {"rec": {"data": CELLS.X.astype(float)}}),
    "items.h5": write_array_items,
}


@pytest.mark.mpi
@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.quick_cases(6)
def test_each_container_on_two_ranks(name):
    WRITERS[name](name)
    assert_exact(
        record("pca", name, "-k 3 --mini-batch-size 33 -o m.h5", ranks=2)["explained_variance"], COUNTS
    )


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    "packing", [{}, {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280, "_FillValue": -9999}]
)
def test_xarrays_zarr_with_land(version, packing):
    import xarray as xr

    sea = field()
    sea[:, 0, :3] = np.nan
    sea.to_dataset().to_zarr(
        "f.zarr", zarr_format=version, encoding={"sst": {"chunks": (10, 4, 4), **packing}}
    )
    model = fit_pca("f.zarr", 2, feature_weights="coslat", select="time.year=2001:2003")
    stored = xr.open_zarr("f.zarr", chunks=None).sst[12:]
    rows = (stored * np.sqrt(np.cos(np.radians(stored.lat)))).values.reshape(36, -1)[:, 3:]
    assert_exact(model.explained_variance, rows)


def test_ids_of_parts_come_in_natural_order_and_keep_every_digit():
    write_parts("shards")
    cli("kmeans shards -k 3 --metric cosine -o k.h5")
    cli("transform k.h5 shards --keep id -o c.parquet")
    table = pd.read_parquet("c.parquet")
    assert list(table) == ["id", "closest_cluster", "distance_to_cluster"]
    np.testing.assert_array_equal(table.id, 2**60 + np.arange(240))


def test_lists_that_are_null_uneven_or_several():
    rows = decaying(9, 3).tolist()
    pq.write_table(
        pa.table({"a": [None, *rows], "b": [*rows, [1.0]], "x": np.arange(10.0) ** 2}), "t.parquet"
    )
    with pytest.raises(InputError, match=r"`dataset`: a .*, b "):
        fit_pca("t.parquet", 1)
    with pytest.raises(InputError, match="row 9 has 1 numbers"):
        fit_pca("t.parquet", 1, dataset="b")
    assert_exact(fit_pca("t.parquet", 2, dataset="a", missing="drop-rows").explained_variance, np.array(rows))
    assert_exact(fit_pca("t.parquet", 1, columns="x").explained_variance, np.arange(10.0) ** 2)


def test_a_symmetric_pattern_and_a_matrix_that_ends_early(monkeypatch):
    monkeypatch.setattr("mpipca.sources.formats.market._PIECE_BYTES", 50)
    links = sparse.random_array((30, 30), density=0.2, random_state=np.random.default_rng(0))
    links = ((links + links.T) > 0).astype(float)
    scipy.io.mmwrite("g.mtx", links, field="pattern", symmetry="symmetric")
    assert_exact(fit_pca("g.mtx", 3).explained_variance, links.toarray())
    Path("g.mtx").write_text("".join(Path("g.mtx").read_text().splitlines(True)[:-2]))
    with pytest.raises(InputError, match="entries that it declares"):
        fit_pca("g.mtx", 3)


@pytest.mark.parametrize("how", [{"select": "feature_types=Gene Expression"}, {"columns": "Gene Expression"}])
def test_antibodies_stay_out_of_the_genes_sum(how):
    write_10x("10x")
    genes = COUNTS[:, :55].astype(float)
    expected = np.log1p(1e4 * genes / np.maximum(1, genes.sum(axis=1, keepdims=True)))
    model = fit_pca("10x", 2, normalize_total=1e4, log1p=True, output="m.h5", **how)
    assert_exact(model.explained_variance, expected)
    cli("transform m.h5 10x -o s.h5")
    np.testing.assert_allclose(read("s.h5", "scores").var(axis=0, ddof=1), model.explained_variance)
    with pytest.warns(MpipcaWarning, match="several types"):
        fit_pca("10x", 2, normalize_total=1e4)


def test_a_name_that_does_not_tell_and_a_mixed_folder():
    np.savetxt("part-00000", COUNTS, delimiter=",")
    assert "--format csv" in refusal("pca part-00000 -k 1 -o m.h5")
    assert_exact(fit_pca("part-00000", 2, format="csv").explained_variance, COUNTS)
    np.save("x.npy", COUNTS)
    np.savetxt("x.csv", COUNTS)
    with pytest.raises(InputError, match="several kinds"):
        fit_pca(".", 1)


def test_a_bug_in_a_reader_is_not_called_damage():
    np.save("x.npy", COUNTS)
    patch = "import mpipca.sources.decoding.dense as dense; dense.math = None"
    errors = cli("pca x.npy -k 1 -o m.h5", patch=patch, status=1).stderr
    assert "AttributeError" in errors and "damaged" not in errors
