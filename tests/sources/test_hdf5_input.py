"""HDF5 of every type and layout, whole or damaged."""

import errno
import os
import shutil
import sys
from collections import Counter
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
from jobs import cli, finish, refusal, start
from matrices import assert_exact, decaying, read, write

from mpipca import InputError, MpipcaWarning, fit_pca
from mpipca.sources.stores.hdf5 import HDF5Store

VALUES = decaying(900, 48, offset=3)


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", ">i2", "<u4", ">i8", "u8", "f2", ">f4", "f4", ">f8", "g"])
@pytest.mark.parametrize(
    "layout", [{}, {"chunks": (64, 5), "compression": "gzip"}], ids=["contiguous", "gzip"]
)
def test_every_numeric_type(dtype, layout):
    values = (VALUES > 3 if dtype == "?" else VALUES * 25).astype(dtype)
    assert_exact(fit_pca(write("x.h5", values, **layout), 5).explained_variance, values)


@pytest.mark.parametrize(
    "codec", [hdf5plugin.Blosc(), hdf5plugin.Zstd(), {"compression": "lzf", "shuffle": True}]
)
def test_filters_need_nothing_from_the_user(codec):
    hdf5plugin.register(force=True)
    rival_filters = "import netCDF4"
    cli("pca", write("x.h5", VALUES, **codec), "-k 3 -o m.h5", patch=rival_filters)
    assert_exact(read("m.h5", "explained_variance"), VALUES)


def test_a_user_block_before_the_data():
    values = decaying(9000, 48)
    with h5py.File("x.h5", "w", userblock_size=1024) as file:
        file["X"] = values
    assert_exact(fit_pca("x.h5", 3).explained_variance, values)


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
@pytest.mark.parametrize("layout", [{}, {"chunks": True}])
def test_any_axis_may_count_the_samples(axis, layout):
    cube = VALUES.reshape(900, 6, 8)
    model = fit_pca(write("x.h5", np.moveaxis(cube, 0, axis), **layout), 4, sample_axis=axis)
    assert model.feature_shape == (6, 8)
    np.testing.assert_allclose(model.components, fit_pca(VALUES, 4).components, atol=1e-10)


@pytest.mark.mpi
def test_many_files_of_mixed_layouts_are_stacked():
    edges = [0, 1, 2, *range(30, 900, 30), 900]
    for number, part in enumerate(np.split(VALUES, edges[1:-1])):
        write(f"{number:02}.h5", part, **({"chunks": (1, 7)} if number % 2 else {}))
    files = sorted(Path().glob("*.h5"))
    cli("pca", *files, "-k 3 --row-range 17:801 -o m.hdf", ranks=3)
    cli("transform m.hdf", *files, "-o s.hdf", ranks=2)
    assert_exact(read("m.hdf", "explained_variance"), VALUES[17:801])
    np.testing.assert_allclose(
        read("s.hdf", "scores"),
        (VALUES - VALUES[17:801].mean(axis=0)) @ read("m.hdf", "components").T,
        atol=1e-12,
    )


def test_each_chunk_is_decoded_once_a_pass_and_kept_for_later_passes(monkeypatch):
    write(
        "x.h5",
        decaying(80_000, 200, dtype=np.float32),
        chunks=(20_000, 10),
        compression="gzip",
        compression_opts=1,
    )
    decoded, read_box = Counter(), HDF5Store.read

    def counting(self, box):
        decoded.update(range(box[0].start // 20_000, (box[0].stop - 1) // 20_000 + 1))
        return read_box(self, box)

    monkeypatch.setattr(HDF5Store, "read", counting)
    fit_pca("x.h5", 3, mode="regular", mini_batch_size=100)
    assert decoded == {0: 2, 1: 1, 2: 1, 3: 1}  # the first also gives the sample
    decoded.clear()
    assert fit_pca("x.h5", 3, mode="krylov").record["passes"] > 1
    assert decoded == {0: 2, 1: 1, 2: 1, 3: 1}


def test_chunks_larger_than_memory_are_read_with_a_warning():
    values = decaying(40_000, 16)
    with pytest.warns(MpipcaWarning, match="mpipca convert"):
        model = fit_pca(write("x.h5", values, chunks=(40_000, 1)), 2, memory="4M")
    assert_exact(model.explained_variance, values)


@pytest.fixture
def virtual():
    Path("data").mkdir()
    layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
    for number, part in enumerate(np.split(VALUES, 3)):
        write(f"data/part{number}.h5", part, chunks=(50, 48))
        layout[300 * number : 300 * number + 300] = h5py.VirtualSource(f"part{number}.h5", "X", part.shape)
    with h5py.File("data/all.h5", "w") as file:
        file.create_virtual_dataset("X", layout)
    return "data/all.h5"


def test_a_virtual_dataset_and_its_missing_source(virtual):
    assert_exact(fit_pca(virtual, 3).explained_variance, VALUES)
    assert "also an input" in refusal("pca", virtual, "-k 1 -o data/part2.h5")
    os.remove("data/part1.h5")
    with pytest.raises(InputError, match=r"part1\.h5, which is missing"):
        fit_pca(virtual, 3)


def test_chunks_that_were_never_written_give_a_warning():
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("X", (1200, 48), "f8", chunks=(100, 48))[:900] = VALUES
    with pytest.warns(MpipcaWarning, match="3 of the 12 chunks"):
        fit_pca("x.h5", 2)


def test_a_truncated_file():
    os.truncate(write("x.h5", VALUES), 100_000)
    assert "x.h5 is truncated" in refusal("pca x.h5 -k 1 -o m.h5")


@pytest.mark.mpi
def test_a_damaged_chunk_on_another_rank():
    with h5py.File(write("x.h5", np.tile(VALUES, (40, 1)), chunks=(2000, 48), compression="gzip")) as file:
        offset = file["X"].id.get_chunk_info(17).byte_offset
    with open("x.h5", "r+b") as file:
        file.seek(offset + 50)
        file.write(bytes(500))
    assert "x.h5, which seems damaged" in refusal("pca x.h5 -k 1 -o m.h5", ranks=3)


def test_a_file_that_a_writer_holds():
    with h5py.File(write("x.h5", VALUES), "a"):
        assert "open for writing" in refusal("pca x.h5 -k 1 -o m.h5")


def test_a_file_that_the_caller_is_reading():
    with h5py.File(write("x.h5", VALUES, chunks=True)):
        assert_exact(fit_pca("x.h5", 2).explained_variance, VALUES)


@pytest.mark.skipif(
    not shutil.which("cc") or sys.platform != "linux", reason="needs a C compiler and LD_PRELOAD"
)
def test_a_file_system_without_locks():
    Path("nolock.c").write_text(
        f"#include <errno.h>\nint flock(int f, int o) {{ errno = {errno.ENOLCK}; return -1; }}"
    )
    finish(start(["cc", "-shared", "-fPIC", "-o", "nolock.so", "nolock.c"]))
    env = {"LD_PRELOAD": os.path.abspath("nolock.so")}
    cli("pca", write("x.h5", VALUES, chunks=True), "-k 2 -o m.h5", env=env)
    cli("transform m.h5 x.h5 -o s.h5", env=env)
    assert_exact(read("s.h5", "scores").var(axis=0, ddof=1), VALUES)


def test_the_one_matrix_is_found_and_several_are_listed():
    write(write("x.h5", VALUES, "run/train"), np.arange(900), "labels")
    assert fit_pca("x.h5", 1).n_samples == 900
    write("x.h5", VALUES[:70], "run/test")
    with pytest.raises(InputError, match=r"`dataset`.*run/test \(70, 48\), run/train \(900, 48\)"):
        fit_pca("x.h5", 1)
    assert fit_pca("x.h5", 1, dataset="/run/test").n_samples == 70


@pytest.mark.parametrize(
    ("values", "message"),
    [(VALUES * 1j, "complex"), (np.array([[b"a", b"b"]]), "holds text"), (np.empty((0, 4)), "it is empty")],
)
def test_arrays_that_are_not_data(values, message):
    with pytest.raises(InputError, match=message):
        fit_pca(write("x.h5", values), 1)


def test_inputs_whose_features_differ():
    with pytest.raises(
        InputError, match=r"b\.h5:X does not match a\.h5:X: its rows have 47 features, not 48"
    ):
        fit_pca([write("a.h5", VALUES), write("b.h5", VALUES[:, 1:])], 1)


def test_an_unknown_format_and_a_missing_file():
    Path("x.bin").write_bytes(bytes(range(200)))
    assert "unknown format" in refusal("pca x.bin -k 1 -o m.h5")
    assert "No such file" in refusal("kmeans absent.h5 -k 1 -o m.h5")
