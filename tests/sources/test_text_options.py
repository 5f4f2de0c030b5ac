"""Text tables: a first or last row that is no sample, empty rows, and the parser's options."""

import csv
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from jobs import cli
from matrices import assert_exact, decaying, read

from mpipca import InputError, MpipcaWarning, fit_pca

ROWS = decaying(40, 4) + 20
FRAME = pd.DataFrame(ROWS, [f"site {number}" for number in range(40)], list("abcd"))
pytestmark = pytest.mark.filterwarnings("error::mpipca.MpipcaWarning")


def assert_reads(rows, **options):
    model = fit_pca("t.csv", 2, **options)
    assert_exact(model.explained_variance, rows)
    return model


@pytest.mark.parametrize("names", [[400, 410, 425, 450], [18, 19, 21, 22], [4000.5, 3998.1, 3990.2, 3700.9]])
@pytest.mark.parametrize("corner", ["id", ""])
def test_a_header_of_numbers_must_be_declared(names, corner):
    FRAME.set_axis(names, axis=1).to_csv("t.csv", index_label=corner)
    with pytest.raises(InputError, match="header=True"):
        fit_pca("t.csv", 1)
    assert assert_reads(ROWS, header=True).feature_names == list(map(str, names))


def test_a_first_row_that_only_looks_like_a_header():
    rows = np.column_stack([np.linspace(0, 6, 50), np.cos(np.linspace(0, 6, 50))])
    np.savetxt("t.csv", rows, "%.17g", ",")
    with pytest.raises(InputError, match="header=False"):
        fit_pca("t.csv", 1)
    assert_reads(rows, header=False)


@pytest.mark.parametrize("name", ["Total", "zzz"])
def test_a_last_row_of_totals_is_told_and_the_advice_works(name):
    pd.concat([FRAME, FRAME.sum().to_frame(name).T]).to_csv("t.csv")
    with pytest.warns(MpipcaWarning, match="row_range=':40'"):
        fit_pca("t.csv", 1)
    assert_reads(ROWS, row_range=":40")


def test_empty_rows_inside_keep_their_places_and_those_below_go():
    frame = FRAME.reset_index(drop=True).reindex(range(43))
    frame.iloc[[10, 20]] = np.nan
    frame.to_csv("t.csv", index=False)
    with pytest.raises(InputError, match=r"line 12.*missing="):
        fit_pca("t.csv", 1)
    assert_reads(frame.dropna(), missing="drop-rows", output="m.h5")
    cli("transform m.h5 t.csv -o s.h5")
    assert np.isnan(read("s.h5", "scores")[:, 0]).tolist() == [row in (10, 20) for row in range(40)]


@pytest.mark.parametrize(
    ("written", "options"),
    [
        ({"sep": ":"}, {"delimiter": ":"}),
        ({"sep": " ", "decimal": ","}, {"delimiter": " ", "decimal": ","}),
        ({"sep": "\t", "encoding": "utf-16"}, {"encoding": "utf-16", "delimiter": r"\t"}),
        ({"sep": ";", "decimal": ",", "quoting": csv.QUOTE_ALL}, {}),
        ({"sep": " ", "quoting": csv.QUOTE_NONNUMERIC, "index_label": False}, {}),
        ({"lineterminator": "\r"}, {}),
    ],
)
def test_options_go_to_the_parser(written, options):
    FRAME.to_csv("t.csv", **written)
    assert assert_reads(ROWS, **options).feature_names == list("abcd")


def test_comments_and_skipped_lines():
    lines = FRAME.to_csv().splitlines(True)
    Path("t.csv").write_text(
        "".join(["1,2,3,4,5\n", "!a,1,1,1,1\n", *lines[:9], "!note\n", *lines[9:], "!end\n"])
    )
    model = assert_reads(ROWS, skip_lines=1, comment="!", output="m.h5")
    cli("transform m.h5 t.csv -o s.h5")
    np.testing.assert_allclose(read("s.h5", "scores"), model.transform(ROWS), atol=1e-12)


@pytest.mark.parametrize("delimiter", " ,")
def test_the_header_of_savetxt(delimiter):
    np.savetxt("t.csv", ROWS, delimiter=delimiter, header=delimiter.join("abcd"))
    assert_reads(ROWS[:, :2], columns="a,b")


def test_flags_are_numbers_and_dates_are_not():
    frame = FRAME.assign(flag=ROWS[:, 0] > 20, when="Mon Jan 3 2001 at 4 pm")
    frame.to_csv("t.csv", index=False)
    assert_reads(frame.drop(columns="when").astype(float))


def test_samples_in_columns():
    FRAME.T.to_csv("t.csv")
    assert assert_reads(ROWS, sample_axis=1, output="m.h5").feature_names == list("abcd")
    cli("transform m.h5 t.csv -o s.csv")
    assert list(pd.read_csv("s.csv").row_names) == list(FRAME.index)


def test_20000_columns_to_the_last_digit():
    rows = np.random.default_rng(0).normal(size=(6, 20_000))
    np.savetxt("t.csv", rows, "%.17g", ",")
    cli("convert t.csv -o t.h5")
    np.testing.assert_array_equal(read("t.h5", "X"), rows)


def test_the_checksum_of_gzip_is_verified():
    packed = bytearray(gzip.compress(pd.concat([FRAME] * 99).to_csv().encode(), compresslevel=0))
    packed[packed.index(b",2", len(packed) // 2) + 1] = ord("9")
    Path("t.csv.gz").write_bytes(packed)
    with pytest.raises(InputError, match="CRC"):
        fit_pca("t.csv.gz", 1)


def test_kept_text_stays_as_it_was_written():
    notes = ["=1+1", "a\rb", 'say "so", then', "NA"] * 10
    FRAME.assign(code=[f"{n:03}" for n in range(40)], note=notes).to_csv("t.csv", lineterminator="\r\n")
    assert_reads(ROWS, drop_columns="code", output="m.h5")
    cli("transform m.h5 t.csv --keep code,note -o s.csv")
    with open("s.csv", newline="") as file:
        _, *lines = csv.reader(file)
    assert [cells[1:3] for cells in lines[:4]] == [
        ["000", "'=1+1"],
        ["001", "a\rb"],
        ["002", notes[2]],
        ["003", "NA"],
    ]
