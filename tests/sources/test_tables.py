"""CSV, Parquet and pandas tables, as people save them."""

import csv
import gzip
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from jobs import cli, refusal
from matrices import assert_exact, decaying, read, write

from mpipca import InputError, MpipcaWarning, fit_pca, load_model

VALUES = decaying(60, 3, offset=4).round(4)
FRAME = pd.DataFrame(VALUES, columns=["a", "b", "c"]).assign(name=[f"row {i}" for i in range(60)])
CLEAN = FRAME.to_csv(index=False)
BARE = FRAME[["a", "b", "c"]].to_csv(index=False, header=False)


def saved(text, name="x.csv"):
    Path(name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return name


def with_line(number, line):
    lines = CLEAN.splitlines()
    return "\n".join([*lines[: number - 1], line, *lines[number - 1 :]])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n", 30),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n", 9) + ",,,\n\n",
        "Survey results, 2024\n\n" + CLEAN,
        "Survey results,,,\n,,,\n" + CLEAN,
        FRAME.to_csv(),
        FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL),
        FRAME.set_index("name").to_csv(index_label=False),
        FRAME.assign(name="two\nlines").to_csv(index=False),
    ],
    ids=range(14),
)
def test_forms_with_a_header(text):
    model = fit_pca(saved(text), 3)
    assert model.feature_names == ["a", "b", "c"] and model.n_samples == 60
    assert_exact(model.explained_variance, VALUES)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("x.csv", BARE),
        ("x[1].tsv.gz", BARE.replace(",", "\t")),
        ("x.csv", BARE.replace(",", ";").replace(".", ",")),
        ("x.txt", "# a comment\n" + BARE.replace(",", "   ")),
        ("x.csv", "0,1,2\n" + BARE),
    ],
    ids=range(5),
)
def test_forms_without_names(name, text):
    assert_exact(fit_pca(saved(text, name), 3).explained_variance, VALUES)


def test_a_first_row_that_may_be_a_header_of_years():
    with pytest.raises(InputError, match="header=False"):
        fit_pca(saved("1990,1995,2000\n" + BARE), 1)
    assert_exact(fit_pca("x.csv", 1, row_range="1:").explained_variance, VALUES)
    with pytest.warns(MpipcaWarning, match="header=True"):
        assert fit_pca(saved("3,4,5\n" + BARE), 1).n_samples == 61


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + with_line(40, "1,oops,3,x"), r"line 42, column 1 \('b'\): 'oops'"),
        (with_line(2, "kg,m,s,"), r"line 2, column 0 \('a'\): 'kg'"),
        (with_line(9, "1,,3,x"), r"line 9.*column 1 \('b'\) is missing"),
        (with_line(30, "1,2,3,x,5"), "line 30 has more cells"),
        (with_line(30, '1,2,3,"x'), "close its quote"),
        (with_line(30, '1,2,3,"x\n4,5,6,y\n7,8,9,z"'), "quote that is not closed"),
        ('a,b\n"1,234",1\n"5,678",2\n', "decimal comma or grouped thousands"),
        ("a;b\n1,5;1.234\n2,5;7\n", "has a point where"),
        ("a,b\n5%,1\n7%,2\n", "'5%' is not a plain number"),
        ("a\n1,5\n2,5\n", "decimal commas"),
        ("a,b\n", "no rows of numbers"),
    ],
    ids=range(11),
)
def test_what_cannot_be_read_is_named(text, message):
    with pytest.raises(InputError, match=message):
        fit_pca(saved(text), 1)


def test_a_stray_word_in_a_column_that_is_dropped_does_no_harm():
    assert fit_pca(saved(with_line(40, "1,oops,3,x")), 1, drop_columns="b").feature_names == ["a", "c"]


def test_text_that_is_not_utf_8():
    Path("x.csv").write_bytes(CLEAN.encode("utf-16"))
    assert "--encoding" in refusal("pca x.csv -k 1 -o m.h5")


@pytest.mark.mpi
def test_names_travel_are_matched_and_stay_text():
    frame = FRAME.rename(columns={"a": "=1+1", "b": "2"})
    frame.loc[0, "name"] = "@SUM(A1), then"
    frame.to_csv("x.csv", index=False)
    frame[["c", "name", "2", "=1+1"]].assign(extra=1).to_csv("shuffled.csv", index=False)
    assert "not numbers: name" in cli("pca x.csv -k 3 -o m.h5", ranks=2).stderr
    cli("transform m.h5 shuffled.csv -o s.csv", ranks=3)
    cli("inverse m.h5 s.csv -o back.csv")
    back = pd.read_csv("back.csv")
    assert list(back.columns) == ["row_names", "'=1+1", "2", "c"] and back.row_names[0] == "'@SUM(A1), then"
    np.testing.assert_allclose(back.iloc[:, 1:], VALUES, atol=1e-12)
    np.testing.assert_allclose(
        load_model("m.h5").transform(frame[["c", "2", "=1+1"]]), load_model("m.h5").transform(VALUES)
    )
    assert fit_pca("x.csv", 1, columns="2,0").feature_names == ["2", "=1+1"], "a name wins over a number"
    frame.drop(columns="c").to_csv("short.csv", index=False)
    assert "lacks columns that are needed: 'c'" in refusal("transform m.h5 short.csv -o s.h5")
    assert not [name for name in os.listdir() if name.startswith(".")], "the parsed copies are gone"


@pytest.mark.parametrize(
    ("spec", "message"), [("bb", "Did you mean 'b'"), ("2:9", "out of bounds"), ("name", "No numeric column")]
)
def test_bad_column_choices(spec, message):
    with pytest.raises(InputError, match=message):
        fit_pca(saved(CLEAN), 1, columns=spec)


@pytest.mark.mpi
@pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")
@pytest.mark.parametrize("form", ["parquet", "fixed", "table", "data_columns", "blosc"])
@pytest.mark.quick_cases(2)
def test_binary_tables(form):
    frame = FRAME.set_index("name").assign(
        day=pd.date_range("2020-01-01", periods=60), n=np.arange(60), word="w"
    )
    frame = frame[["a", "n", "word", "b", "day", "c"]]
    if form == "parquet":
        frame.to_parquet("x.table", row_group_size=7)
    elif form == "fixed":
        frame.to_hdf("x.table", key="df")
    else:
        extra = {"data_columns": {"data_columns": True}, "blosc": {"complib": "blosc", "complevel": 5}}.get(
            form, {}
        )
        frame.assign(word=frame.word.astype("category")).to_hdf("x.table", key="df", format="table", **extra)
    cli("convert x.table -o x.h5", ranks=3)
    np.testing.assert_array_equal(read("x.h5", "X"), frame[["a", "n", "b", "c"]])
    assert (
        list(read("x.h5", "feature_names")) == [b"a", b"n", b"b", b"c"]
        and read("x.h5", "row_names")[59] == b"row 59"
    )


@pytest.mark.parametrize("how", [{}, {"format": "table"}, {"format": "table", "data_columns": True}])
@pytest.mark.parametrize("compression", [0, 5])
def test_true_and_false_in_a_pandas_frame(how, compression):
    """PyTables stores them as bit fields, since 3.12 of a single bit."""
    frame = FRAME.set_index("name")[["a", "b"]]
    frame = frame.assign(high=frame.a > frame.a.median(), low=frame.b < frame.b.median())
    frame.to_hdf("x.h5", key="df", complevel=compression, **how)
    assert_exact(fit_pca("x.h5", 4).explained_variance, frame.to_numpy(float))


def test_true_and_false_in_a_pytables_array():
    import tables

    flags = np.random.default_rng(0).random((50, 7)) < 0.3
    with tables.open_file("x.h5", "w") as file:
        file.create_array("/", "X", flags)
    model = fit_pca("x.h5", 3, row_range=(5, 40), precision="double")
    assert_exact(model.explained_variance, flags[5:40].astype(float))


def test_attributes_are_never_unpickled():
    import h5py

    FRAME.to_hdf("x.h5", key="df", format="table")
    with h5py.File("x.h5", "a") as file:
        file["df"].attrs["non_index_axes"] = np.bytes_(b"cos\nmkdir\n(Vunpickled\ntR.")
    with pytest.raises(InputError, match="does not unpickle"):
        fit_pca("x.h5", 1)
    assert not Path("unpickled").exists()


def test_a_table_of_records():
    assert_exact(
        fit_pca(write("x.h5", FRAME[["a", "b", "c"]].to_records(index=False)), 3).explained_variance, VALUES
    )


def test_a_missing_extra_is_named():
    assert "pip install '.[tables]'" in refusal(
        "pca", saved(CLEAN), "-k 1 -o m.h5", patch="import sys; sys.modules['clevercsv'] = None"
    )


@pytest.mark.parametrize(
    ("name", "deviations"),
    [
        ("USArrests", [1.5748783, 0.9948694, 0.5971291, 0.4164494]),
        ("iris", [1.7083611, 0.9560494, 0.3830886, 0.1439265]),
    ],
)
def test_rs_prcomp(shared, name, deviations):
    np.testing.assert_allclose(
        fit_pca(shared / f"csv/{name}.csv", 4, standardize=True).explained_variance ** 0.5,
        deviations,
        atol=6e-8,
    )


def test_other_real_tables(shared):
    penguins = pd.read_csv(shared / "csv/penguins.csv").select_dtypes("number").dropna()
    assert_exact(fit_pca(shared / "csv/penguins.csv", 4, missing="drop-rows").explained_variance, penguins)
    assert fit_pca(shared / "csv/heat_iris_semicolon.csv", 1).n_samples == 150
    poses = fit_pca(shared / "pandas/CollectedData_Pranav.h5", 1)
    assert (poses.explained_variance_ratio[0], poses.feature_names[0]) == (
        pytest.approx(0.903814, abs=1e-6),
        "Pranav/snout/x",
    )
