"""All ranks help to open the inputs: they parse ranges of text, sort sparse entries, and open files."""

import csv
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from jobs import cli, refusal
from matrices import assert_exact, decaying, read, write
from scipy import io, sparse

from mpipca import InputError, fit_pca

SMALL_SHARES = """
import mpipca.sources.decoding.line_ranges as ranges, mpipca.sources.decoding.sorting as sorting
ranges._LEAST_BYTES, sorting._LEAST_ENTRIES = 200, 50
"""
# Each rank that calls the function leaves a file.
MARKING = """
import os, {module} as module
original = module.{function}
def marking(*given, **named):
    open(f"mark{{os.getpid()}}", "w").close()
    return original(*given, **named)
module.{function} = marking
"""
ROWS = decaying(300, 4, offset=3)
FRAME = pd.DataFrame(ROWS, [f"säge {number}" for number in range(300)], list("abcd"))


def marks():
    return sum(name.startswith("mark") for name in os.listdir())


@pytest.fixture
def _short_ranges(monkeypatch):
    monkeypatch.setattr("mpipca.sources.decoding.line_ranges._LEAST_BYTES", 200)
    monkeypatch.setattr("mpipca.sources.formats.text.pieces._PIECE_CHARACTERS", 700)
    monkeypatch.setattr("mpipca.sources.formats.text.pieces._CHARACTERS_PER_COLUMN", 1)


@pytest.mark.mpi
def test_every_rank_parses_its_lines_and_the_labels_follow():
    FRAME.assign(id=2**62 + np.arange(300)).to_csv("x.csv", encoding="utf-8-sig", lineterminator="\r\n")
    patch = SMALL_SHARES + MARKING.format(module="mpipca.sources.formats.text.scan", function="_scanned")
    cli("pca x.csv -k 4 --drop-columns id -o m.h5", ranks=3, patch=patch)
    assert marks() == 3
    assert_exact(read("m.h5", "explained_variance"), ROWS)
    cli("transform m.h5 x.csv --keep id -o s.csv", ranks=4, patch=SMALL_SHARES)
    scores = pd.read_csv("s.csv")
    assert list(scores.row_names) == list(FRAME.index) and list(scores.id - 2**62) == list(range(300))


@pytest.mark.usefixtures("_short_ranges")
@pytest.mark.filterwarnings("ignore:Cores are oversubscribed")
@pytest.mark.parametrize("seed", range(24))
@pytest.mark.quick_cases(8)
def test_any_cut_gives_the_numbers_that_were_written(seed):
    random = np.random.default_rng(seed)
    notes = random.choice(
        ["plain", "two\nlines", 'a "b", c', "\n\n\n", '5" disk', "0x1F"][: 1 + seed % 6], 300
    )
    delimiter, decimal = [",.", ";,", "\t.", " ."][seed % 4]
    quoting = random.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
    written = {"sep": delimiter, "decimal": decimal, "quoting": int(quoting), "index": False}
    text = FRAME.assign(note=[f"n{note}" for note in notes]).to_csv(lineterminator="\r\n", **written)
    Path("x.csv").write_text(text if seed % 5 else text.rstrip(), newline="")
    model = fit_pca("x.csv", 4, delimiter=delimiter, threads=int(random.integers(2, 40)))
    assert model.n_samples == 300
    assert_exact(model.explained_variance, ROWS)


@pytest.mark.usefixtures("_short_ranges")
@pytest.mark.filterwarnings("ignore:Cores are oversubscribed")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x,1,oops,3,4", r"line 252, column 2 \('b'\): 'oops'"),
        ("x,1,0x1F,3,4", r"line 252, column 2 \('b'\): '0x1F'"),
        ("x,1,2,3,4,5", "line 252 has more cells"),
        ("x,1,2", r"line 252.*column 3 \('c'\) is missing"),
        ('x,1,2,3,"4', "close its quote"),
    ],
)
def test_a_fault_in_a_later_range_has_its_line(line, message):
    lines = FRAME.to_csv().splitlines()
    Path("x.csv").write_text("\n".join([*lines[:251], line, *lines[251:]]))
    with pytest.raises(InputError, match=message):
        fit_pca("x.csv", 1, threads=7)


@pytest.mark.mpi
@pytest.mark.parametrize("form", ["csc", "coo", "mtx", "symmetric mtx"])
@pytest.mark.quick_cases(2)
def test_every_rank_sorts_its_share_of_sparse_entries(form):
    values = sparse.random_array((90, 90), density=0.2, rng=np.random.default_rng(0))
    values = values + values.T if "symmetric" in form else values
    name = "x.mtx" if "mtx" in form else "x.npz"
    if "mtx" in form:
        io.mmwrite(name, values, symmetry="symmetric" if "symmetric" in form else "general")
    else:
        sparse.save_npz(name, values.asformat(form))
    patch = SMALL_SHARES + MARKING.format(
        module="mpipca.sources.decoding.sorting", function="checked_indices"
    )
    cli("pca", name, "-k 3 -o m.h5", ranks=3, patch=patch)
    assert marks() == 3
    assert_exact(read("m.h5", "explained_variance"), values.toarray())
    cli("transform m.h5", name, "-o s.h5", ranks=4, patch=SMALL_SHARES)
    expected = (values.toarray() - read("m.h5", "mean")) @ read("m.h5", "components").T
    np.testing.assert_allclose(read("s.h5", "scores"), expected, atol=1e-12)


@pytest.mark.mpi
def test_entries_that_one_rank_lacks_are_missed_by_all():
    io.mmwrite("x.mtx", sparse.random_array((90, 90), density=0.2, rng=np.random.default_rng(0)))
    Path("x.mtx").write_text("".join(Path("x.mtx").read_text().splitlines(True)[:-5]))
    assert "1,615 of the 1,620 entries" in refusal("pca x.mtx -k 1 -o m.h5", ranks=3, patch=SMALL_SHARES)


@pytest.mark.mpi
def test_many_files_are_dealt_to_the_ranks_and_keep_their_order():
    os.mkdir("parts")
    for number, rows in enumerate(np.split(ROWS, 12)):
        write(f"parts/{number}.h5", rows)
    patch = MARKING.format(module="mpipca.sources.opening", function="_format_of")
    cli("convert parts -o all.h5", ranks=3, patch=patch)
    assert marks() == 3
    np.testing.assert_array_equal(read("all.h5", "X"), ROWS)
    for number in 7, 10:
        os.truncate(f"parts/{number}.h5", 1000)
    assert "parts/7.h5" in refusal("convert parts -o all.h5", ranks=3)


@pytest.mark.mpi
def test_another_ranks_warning_is_heard():
    os.mkdir("parts")
    for number in range(8):
        part = FRAME[30 * number : 30 * number + 30]
        pd.concat([part, part.sum().to_frame("Total").T] if number == 7 else [part]).to_csv(
            f"parts/{number}.csv"
        )
    assert cli("pca parts -k 1 -o m.h5", ranks=3).stderr.count("7.csv is read as a sample") == 1
    assert not [name for name in os.listdir() if name.startswith(".")], "each rank's copies are gone"
