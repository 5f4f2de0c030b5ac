"""Passes that use a file's pages where they lie: the same values, and no harm from or to a writer."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from jobs import refusal
from matrices import decaying, svd

from mpipca import fit_pca
from mpipca.errors import InputError
from mpipca.sources.stores import base as stores
from mpipca.sources.stores import mapping

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="leases are Linux's")

# In its first block, the job lets another process empty the file, and gives it time to do so.
VANDAL = """
import subprocess, sys, time
from mpipca.pca.iterative.operator import Product
absorb, vandals = Product.absorb, []
def slowly(self, block):
    if not vandals:
        vandals.append(subprocess.Popen([sys.executable, "-c", "open('x.npy', 'w')"]))
        time.sleep(1)
    absorb(self, block)
Product.absorb = slowly
"""


@pytest.fixture
def rows():
    values = decaying(30_000, 100)
    np.save("x.npy", values)
    with open("x.npy", "rb") as file, mapping.borrowing(is_allowed=True):
        if mapping.mapped(file.fileno(), 0, 2**20) is None:
            pytest.skip("this file system gives no leases")
    return values


@pytest.fixture
def mappings(monkeypatch):
    """Whether each read was mapped."""
    outcomes = []

    def noting(*arguments):
        pages = mapping.mapped(*arguments)
        outcomes.append(pages is not None)
        return pages

    monkeypatch.setattr(stores, "mapped", noting)
    return outcomes


def is_free_to_write(path):
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))
    except BlockingIOError:
        return False
    return True


@pytest.mark.parametrize("threads", [1, 2])
def test_mapped_rows_give_the_variances_of_an_svd(rows, mappings, threads):
    model = fit_pca("x.npy", 4, mode="krylov", threads=threads)
    np.testing.assert_allclose(model.explained_variance, svd(rows)[0][:4], 1e-7)
    assert any(mappings) and is_free_to_write("x.npy")


def test_a_file_that_a_writer_holds_is_copied(rows, mappings):
    with open("x.npy", "r+b"):
        model = fit_pca("x.npy", 4, mode="krylov")
    np.testing.assert_allclose(model.explained_variance, svd(rows)[0][:4], 1e-7)
    assert mappings and not any(mappings)


def test_a_kept_traceback_does_not_stop_its_user_from_mending_the_file(rows, mappings):
    rows[20_001, 7] = np.inf
    np.save("x.npy", rows)
    with pytest.raises(InputError, match="row 20001, column 7") as caught:
        fit_pca("x.npy", 4, mode="regular")
    assert caught.traceback and any(mappings) and is_free_to_write("x.npy")


def test_a_file_that_is_emptied_under_a_mapped_block_is_refused_in_words(rows):
    assert "x.npy changed while" in refusal("pca x.npy -k 2 --mode krylov -o m.h5", patch=VANDAL)
    assert not Path("m.h5").exists()
