"""Reading PLINK filesets, and fitting their genotypes."""

import gzip
from pathlib import Path

import filesets
import h5py
import numpy as np
import pandas as pd
import pytest
from filesets import assert_pca_of, bim_of, fam_of, frequencies_of, scaled, write
from jobs import STOP_AFTER, cli, record, refusal
from scipy import sparse

from mpipca import InputError, MpipcaWarning, fit_kmeans, fit_pca, load_model

SPLITS = pytest.mark.parametrize("split", ["rows", "columns"])
G = filesets.drawn()
N, D = G.shape
# Windows and chunks so small that a rank meets several.
SMALL = """
import mpipca.engine.by_columns.access as columns, mpipca.sources.formats.plink as plink
columns._GENOTYPE_COLUMNS, plink._CHUNK_RUNS, plink._PIECE_BYTES = (37, 37), (5, 5), 999
"""


@pytest.fixture(autouse=True)
def _in_small_pieces(monkeypatch):
    monkeypatch.setattr("mpipca.engine.by_columns.access._GENOTYPE_COLUMNS", (37, 37))
    monkeypatch.setattr("mpipca.sources.formats.plink._CHUNK_RUNS", (5, 5))
    monkeypatch.setattr("mpipca.sources.formats.plink._PIECE_BYTES", 999)


def passing(genotypes, min_maf, max_missing):
    p = frequencies_of(genotypes)
    return (np.minimum(p, 1 - p) >= min_maf - 1e-12) & (np.isnan(genotypes).mean(axis=0) <= max_missing)


def by_chromosome(genotypes):
    bim = bim_of(genotypes.shape[1])
    Path("parts").mkdir()
    return [write(f"parts/chr{c}", genotypes[:, bim[:, 0] == c], bim[bim[:, 0] == c]) for c in range(1, 23)]


@SPLITS
@pytest.mark.parametrize("mode", ["regular", "krylov", "tsqr", "power"])
@pytest.mark.parametrize("shape", [(203, 611), (402, 297)])
def test_every_solver_finds_the_svd_of_the_scaled_genotypes(split, mode, shape):
    genotypes = filesets.drawn(*shape)
    genotypes[:, 7] = np.nan
    model = fit_pca(write("g", genotypes), 3, mode=mode, split=split, tol=1e-9)
    assert_pca_of(model, scaled(genotypes))
    assert (
        model.feature_names[:2] == ["rs0", "rs1"] and np.abs(model.components[:, [3, 4, 5, 7]]).max() < 1e-9
    )
    np.testing.assert_allclose(model.mean, 2 * frequencies_of(genotypes), atol=1e-12)


@SPLITS
@pytest.mark.usefixtures("_small_jobs_in_single")
def test_single_precision_keeps_its_promise(split):
    model = fit_pca(write("g", G), 3, mode="krylov", split=split)
    assert model.record["precision"] == "float32"
    assert_pca_of(model, scaled(G), 1e-5)


@pytest.mark.mpi
@SPLITS
@pytest.mark.parametrize(("ranks", "threads"), [(2, 2), (3, 1), (5, 1)])
@pytest.mark.quick_cases(2)
def test_ranks_share_filesets_side_by_side_with_selections_and_filters(split, ranks, threads):
    by_chromosome(G)
    people, variants = np.arange(N) % 4 != 2, (np.arange(D) % 3 > 0) & (np.arange(D) > 90)
    Path("keep.txt").write_text("".join(f"rs{j}\n" for j in np.flatnonzero(variants)[::-1]))
    options = "--select fid=pop0,pop1,pop3 --select id=@keep.txt --min-maf 0.2 --max-missing 0.05"
    job = f"pca parts -k 2 -o m.h5 --mode krylov --tol 1e-9 --split {split} --threads {threads} {options}"
    said = cli(job, ranks=ranks, patch=SMALL).stderr
    left = variants & passing(G[people], 0.2, 0.05)
    model = load_model("m.h5")
    assert_pca_of(model, scaled(G[people][:, left]))
    assert model.feature_names == [f"rs{j}" for j in np.flatnonzero(left)]
    assert np.array_equal(model.feature_index, np.flatnonzero(left)) and f"Kept {left.sum()} variants" in said
    np.testing.assert_allclose(
        model.transform(G)[people], scaled(G[people][:, left]) @ model.components.T, atol=1e-9
    )


@SPLITS
def test_a_filter_may_drop_whole_windows(split):
    genotypes = G.copy()
    genotypes[:, :200] = genotypes[:, -60:] = 0
    model = fit_pca(write("g", genotypes), 3, min_maf=0.01, split=split)
    assert_pca_of(model, scaled(genotypes[:, passing(genotypes, 0.01, 1)]))


def test_the_filters_and_the_frequencies_take_one_pass_by_rows_and_none_by_columns():
    write("g", G)
    job = "pca g.bed -k 2 -o m.h5 --mode regular --min-maf 0.1 --max-missing 0.1 --split"
    assert record(job, "rows")["passes"] == 2
    assert record(job, "columns")["passes"] == 2  # the second gives the components


def test_a_share_that_equals_its_limit_stays():
    genotypes = filesets.drawn(100, 30, gaps=0)
    genotypes[:, :3] = 2
    genotypes[:10, 0] = genotypes[:9, 1] = 1
    genotypes[:7, 10] = genotypes[:8, 11] = np.nan
    names = fit_pca(write("g", genotypes), 1, min_maf=0.05, max_missing=0.07).feature_names
    assert {"rs0", "rs10"} <= set(names) and not {"rs1", "rs2", "rs11"} & set(names)


@SPLITS
@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
def test_any_matrix_of_dosages_can_be_scaled_and_filtered(split, form):
    dosages = np.round(G * np.random.default_rng(0).uniform(0.8, 1, G.shape) * 64) / 64
    model = fit_pca(form(dosages), 3, scale_alleles=True, min_maf=0.1, split=split)
    assert_pca_of(model, scaled(dosages[:, passing(dosages, 0.1, 1)]))


@SPLITS
@pytest.mark.parametrize("option", [{"scale_alleles": True}, {"min_maf": 0.1}])
@pytest.mark.parametrize("value", [-9, 2.5, np.inf])
def test_a_value_that_is_no_dosage_is_named(split, option, value):
    dosages = G.copy()
    dosages[17, 300] = value
    with pytest.raises(InputError, match=r"row 17, column 300 is .* no dosage"):
        fit_pca(dosages, 2, split=split, **option)


@SPLITS
def test_unscaled_genotypes_are_a_matrix_like_any_other(split):
    genotypes = G.copy()
    genotypes[:, 9] = np.nan
    path, left = write("g", genotypes), passing(genotypes, 0.1, 0)
    with pytest.raises(InputError, match=r"row \d+, column \d+ \('rs\d+'\) is missing"):
        fit_pca(path, 2, scale_alleles=False, split=split)
    centred = np.nan_to_num(genotypes - 2 * frequencies_of(genotypes))
    assert_pca_of(fit_pca(path, 3, scale_alleles=False, missing="mean", split=split), centred)
    filtered = fit_pca(path, 2, scale_alleles=False, min_maf=0.1, max_missing=0, split=split)
    assert_pca_of(filtered, centred[:, left])


@SPLITS
def test_other_steps_follow_the_scaling(split):
    path, rows = write("g", G), scaled(G)
    deviations = rows.std(axis=0, ddof=1)
    assert_pca_of(fit_pca(path, 3, standardize=True, split=split), rows / np.where(deviations, deviations, 1))
    sexes = np.arange(N) % 2
    means = np.array([rows[sexes == sex].mean(axis=0) for sex in (0, 1)])
    assert_pca_of(fit_pca(path, 2, center_by="sex", split=split), rows - means[sexes])
    copies = 1 + np.arange(N) % 3
    repeated = G.repeat(copies, axis=0)
    weighted = fit_pca(path, 3, row_weights=copies, max_missing=0.04, split=split)
    assert_pca_of(weighted, scaled(repeated[:, passing(repeated, 0, 0.04)]))


@SPLITS
def test_a_range_of_people_and_columns_in_any_order(split):
    columns = np.random.default_rng(1).permutation(D)[:150]
    model = fit_pca(write("g", G), 3, row_range=(7, 190), columns=columns, split=split)
    assert_pca_of(model, scaled(G[7:190, columns]))


def test_kmeans_clusters_the_scaled_genotypes():
    path = write("g", G)
    left = passing(G, 0.1, 1)
    rows = scaled(G[:, left])
    model = fit_kmeans(path, 4, min_maf=0.1, init=np.nan_to_num(G[:4]), mode="lloyd")
    labels = model.transform(G)
    spreads = (((rows[labels == one] - rows[labels == one].mean(axis=0)) ** 2).sum() for one in set(labels))
    assert model.inertia == pytest.approx(sum(spreads), rel=1e-9) and len(set(labels[::4])) == 1


@pytest.mark.mpi
@SPLITS
def test_a_stopped_fit_resumes_on_other_ranks(split):
    write("g", G)
    job = f"pca g.bed -k 3 -o m.h5 --mode krylov --tol 1e-9 --min-maf 0.1 --split {split} --checkpoint c.h5"
    assert cli(
        job, "--checkpoint-every 0", ranks=2, patch=SMALL + STOP_AFTER.format(3), status=None
    ).returncode
    assert Path("c.h5").exists()
    cli(job, ranks=3, patch=SMALL)
    assert_pca_of(load_model("m.h5"), scaled(G[:, passing(G, 0.1, 1)]))


@pytest.mark.mpi
def test_convert_gives_the_counts_with_their_labels():
    cli("convert", write("g", G), "-o x.h5 --max-missing 0.02", ranks=2)
    left = passing(G, 0, 0.02)
    with h5py.File("x.h5") as file:
        np.testing.assert_array_equal(file["X"], G[:, left])
        assert file["row_names"].asstr()[5] == "id5" and file["fid"].asstr()[5] == "pop1"
    is_early = bim_of(D)[:, 0] <= 11
    model = fit_pca("x.h5", 2, scale_alleles=True, select="chrom=1:11")
    assert_pca_of(model, scaled(G[:, left & is_early]))


@pytest.mark.parametrize(
    ("select", "people", "variants"),
    [
        ("chrom=3:21", slice(None), np.isin(bim_of(D)[:, 0], range(3, 22))),
        ("position=5000:99000", slice(None), slice(4, 99)),
        ("sex=2", slice(1, None, 2), slice(None)),
        ("phenotype=-9", slice(None), slice(None)),
        ("iid=id7:id120", slice(7, 121), slice(None)),
    ],
)
def test_people_and_variants_have_labels(select, people, variants):
    assert_pca_of(fit_pca(write("g", G), 1, select=select), scaled(G[people][:, variants]))


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\t", "   "),
        lambda text: text.replace("\n", " \r\n") + "\r\n",
        lambda text: "\ufeff" + text.rstrip(),
        lambda text: text.replace("\t100000\t", "\t1e+05\t").replace("id1", "#é'1").replace("-9", "NA"),
    ],
)
def test_text_files_as_people_save_them(change):
    path = write("g", G)
    for name in ("g.bim", "g.fam"):
        Path(name).write_bytes(change(Path(name).read_text()).encode())
    assert_pca_of(fit_pca(path, 2, select=["chrom=1:22", "fid=pop0:pop3"]), scaled(G))


def edited(name, change):
    return lambda: Path(name).write_bytes(change(Path(name).read_bytes()))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (edited("g.bed", lambda data: data[:-1]), "g.bed has 31,163 bytes.*611 variants.*203 people.*31,164"),
        (edited("g.bed", lambda data: data + b"\0"), "do not belong together"),
        (edited("g.bed", lambda data: b"\x6c\x1b\0" + data[3:]), "old layout.*--make-bed"),
        (edited("g.bed", lambda data: b"chr1\t10\t20\n"), "intervals"),
        (edited("g.bim", lambda data: b"CHR SNP CM BP A1 A2\n" + data), "g.bim is not as PLINK.*no header"),
        (edited("g.bim", lambda data: data.replace(b"rs7\t", b"")), "g.bim is not as PLINK"),
        (edited("g.bim", lambda data: b""), "g.bim is empty"),
        (edited("g.fam", lambda data: data.replace(b"id7\t", b"id 7\t")), "g.fam is not as PLINK.*no spaces"),
        (edited("g.fam", lambda data: data.replace(b"\t-9", b"")), "g.fam has 5 columns"),
        (edited("g.fam", lambda data: data.replace(b"id7\t", b"\xe9\t")), "`encoding`"),
        (lambda: Path("g.fam").unlink(), "needs g.fam beside it"),
    ],
)
def test_a_faulty_fileset_is_refused_by_name(spoil, words):
    write("g", G)
    spoil()
    with pytest.raises(InputError, match=words):
        fit_pca("g.bed", 2)


@pytest.mark.parametrize(
    ("name", "data", "command"),
    [
        ("a.vcf", b"##fileformat=VCFv4.2\n", "plink2 --vcf a.vcf "),
        ("a.txt", b"##fileformat=VCFv4.2\n", "plink2 --vcf a.txt "),
        ("a.vcf.gz", gzip.compress(b"##fileformat=VCFv4.2\n", mtime=0), "plink2 --vcf a.vcf.gz .*--out a$"),
        ("a.vcf.bgz", gzip.compress(b"##fileformat=VCFv4.2\n", mtime=0), "plink2 --vcf a.vcf.bgz .*--out a$"),
        ("a.csv.bgz", gzip.compress(b"x,y\n1,2\n", mtime=0), "unknown format"),
        ("a.bgen", b"\x14\0\0\0" * 4 + b"bgen", "plink2 --bgen a.bgen ref-first --sample a.sample"),
        ("a.b.pgen", b"\x6c\x1b\x10" * 9, "plink2 --pfile a.b "),
        ("a.bim", b"1 rs1 0 1 A G\n", "Name a.bed"),
    ],
)
def test_other_formats_of_genotypes_get_the_command_that_converts_them(name, data, command):
    Path(name).write_bytes(data)
    with pytest.raises(InputError, match=command):
        fit_pca(name, 2)


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("job", "words"),
    [
        ("pca g.bed other.bed -k 2", "same people in the same order"),
        ("pca g.bed x.npy -k 2", "x.npy is no PLINK fileset"),
        ("pca g.bed -k 2 --sample-axis 1", "samples are its people"),
        ("pca g.bed -k 2 --min-maf 0.6", "at most 0.5"),
        ("pca g.bed -k 2 --select id=rs3,rs4 --min-maf 0.1 --split rows", "No variant of g.bed is left"),
        ("pca g.bed -k 2 --select id=rs3,rs4 --min-maf 0.1 --split columns", "No variant of g.bed is left"),
        ("pca g.bed -k 2 --no-subtract-mean", "--no-scale-alleles"),
        ("pca g.bed -k 2 --missing drop-rows", "--no-scale-alleles"),
        ("kmeans g.bed -k 2 --metric cosine", "--no-scale-alleles"),
        ("summarize g.bed", "--no-scale-alleles"),
        ("pca g.bed -k 2 --select id=@absent.txt", "there is no file absent.txt"),
    ],
)
def test_a_job_that_cannot_be_done_ends_on_all_ranks(job, words):
    write("g", G), write("other", G, fam=fam_of(N)[::-1]), np.save("x.npy", G)
    assert words in refusal(job, "-o m.h5", ranks=2)


def test_a_fam_that_has_lost_lines_within_the_last_byte_is_told():
    with pytest.warns(MpipcaWarning, match="genotypes past the 201 people"):
        model = fit_pca(write("g", G, fam=fam_of(201)), 2)
    assert_pca_of(model, scaled(G[:201]))


@pytest.mark.mpi
def test_a_bim_that_ranks_parse_in_parts_keeps_its_order_and_its_line_numbers():
    genotypes, bim = filesets.drawn(9, 9000), bim_of(9000)
    bim[8000, 4] = "ACG"
    cli("pca", write("g", genotypes, bim), "-k 2 -o m.h5", ranks=3), cli("export m.h5 -o l.csv")
    table = pd.read_csv("l.csv")
    assert table[["chrom", "id", "position", "allele"]].values.tolist() == bim[:, [0, 1, 3, 4]].tolist()
    bim[8000, 1] = "two words"
    assert "row 8001" in refusal("pca", write("g", genotypes, bim), "-k 2 -o m.h5", ranks=3)


def test_a_chromosome_that_is_given_twice_is_told():
    with pytest.warns(MpipcaWarning, match="611 IDs of variants came before"):
        fit_pca([write("g", G), write("again", G)], 2)


@SPLITS
def test_a_component_of_linkage_is_told_with_its_place(split):
    genotypes = filesets.drawn(203, 4400)
    genotypes[:, 1030:1130] = np.random.default_rng(5).binomial(2, 0.4, (203, 1))
    with pytest.warns(MpipcaWarning, match=r"PC\d \(\d+% of it in 6:10[345]\d000-11[123]\d000\)\. .*--indep"):
        fit_pca(write("g", genotypes), 4, split=split)


@pytest.mark.parametrize(("last", "is_told"), [("X", True), ("chrY", True), ("23", True), ("29", False)])
def test_sex_chromosomes_are_told_until_they_are_left_out(last, is_told):
    bim = bim_of(D)
    bim[-30:-15, 0], bim[-15:, 0] = "23", last
    job = "pca", write("g", G, bim), "-k 2 -o m.h5"
    assert ("30 variants on sex chromosomes" in cli(*job).stderr) == is_told
    assert "warning" not in cli(*job, "--select chrom=1:22").stderr


@pytest.mark.campaign
def test_a_biobank_fits_a_gigabyte_a_rank():
    n, d = 500_000, 600_000
    write("big", G[:4, :6], bim_of(d), fam_of(n))
    with open("big.bed", "r+b") as file:
        file.truncate(3 + d * n // 4)  # the file system stores no zeros
    plan = record("pca big.bed -k 10 --dry-run --ranks 256 --memory 1G --threads 1")
    assert plan["memory_per_rank_bytes"] <= 2**30 and (plan["n_samples"], plan["mode"]) == (n, "krylov")
