"""What the benchmark runs: for each case, an input and the programs that are timed on it."""

from dataclasses import dataclass
from itertools import product


@dataclass(frozen=True)
class Entry:
    """`command` is mpipca's arguments, where {X} is the input and {model} the last fit; or a peer's name."""

    label: str
    command: str
    ranks: int = 2
    threads: int = 1
    copies: int = 1  # the input is given this many times

    @property
    def is_ours(self):
        return self.label.startswith("mpipca")


@dataclass(frozen=True)
class Case:
    input: str
    k: int
    entries: list[Entry]
    has_start: bool = False  # all begin from the input's first k rows
    has_answer: bool = True  # the plain PCA of the input is what all compute
    is_scaled: bool = False  # its columns are standardized


def ours(label, command, **how):
    return Entry(f"mpipca {label}".strip(), command, **how)


SKLEARN_PCA = Entry("scikit-learn", "sklearn_pca", ranks=1, threads=2)
SKLEARN_COVARIANCE = Entry("scikit-learn, covariance_eigh", "sklearn_covariance", ranks=1, threads=2)
ARROW = Entry("pyarrow and scikit-learn", "arrow_table", ranks=1, threads=2)
SKLEARN_KMEANS = Entry("scikit-learn", "sklearn_kmeans", ranks=1, threads=2)
MINIBATCH = Entry("MiniBatchKMeans", "sklearn_minibatch", ranks=1, threads=2)
EMEANS = Entry("e-means", "emeans_kmeans", ranks=1, threads=2)
SUPER_KMEANS = Entry("SuperKMeans", "super_kmeans", ranks=1, threads=2)
SCANPY = Entry("scanpy", "scanpy_counts", ranks=1, threads=2)
BRISC = Entry("brisc", "brisc_counts", ranks=1, threads=2)
FIELD_PEERS = [Entry("netCDF4 and scikit-learn", "sklearn_field", 1, 2), Entry("xeofs", "xeofs_field", 1, 2)]
PCA = "pca {X} -k 10"
REGULAR = PCA + " --mode regular"
RECIPE = Entry("scanpy", "scanpy_recipe", ranks=1, threads=2)
FIELD = "pca {X} -k 20 --feature-weights coslat"
ANOMALIES = " --center-by time.month --detrend"
COUNTS = "pca {X} -k 30 --normalize-total 1e4 --log1p"
BLOBS = "kmeans {X} -k 256"
CHECKPOINTED = REGULAR + " --checkpoint {model}.ck"

DENSE = [
    SKLEARN_PCA,
    Entry("oneDAL", "onedal_pca"),
    ours("", PCA),
    ours("regular", REGULAR),
    ours("1 rank", PCA, ranks=1),
    ours("1 x 2 threads", PCA, ranks=1, threads=2),
    ours("transform", "transform {model} {X}"),
]
SPARSE = [SKLEARN_PCA, ours("", "pca {X} -k 50"), ours("--memory 256M", "pca {X} -k 50 --memory 256M")]
GENOTYPES = [
    Entry("plink2", "plink2_pca", 1, 2),
    ours("", PCA),
    ours("1 x 2 threads", PCA, ranks=1, threads=2),
]
CLUSTERING = [EMEANS, ours("", BLOBS), ours("minibatch", BLOBS + " --mode minibatch")]
THOUSANDS = "kmeans {X} -k 2048"
BY_TOL = [
    ours("", THOUSANDS),
    *(ours(f"--tol {tol}", f"{THOUSANDS} --tol {tol}") for tol in ("1e-3", "1e-2")),
]
MANY = "kmeans {X} -k 16384"
TOPICS = "kmeans {X} -k 100"
CHECKPOINT = [
    ours("10x rows", REGULAR, copies=10),
    ours("10x rows, checkpoint", CHECKPOINTED, copies=10),
    ours("10x rows, saving each second", CHECKPOINTED + " --checkpoint-every 1", copies=10),
]
MODES = [ours(mode, f"{PCA} --mode {mode}") for mode in ("regular", "power", "krylov", "tsqr", "randomized")]
SKETCHES = [
    ours(f"{kind}, {rows} rows", f"{PCA} --mode randomized --sketch {kind} --extra-components {rows - 10}")
    for rows in (20, 100, 500)
    for kind in ("sign", "fjlt")
]


def lloyd(k):
    peers = [SKLEARN_KMEANS, Entry("oneDAL", "onedal_kmeans"), Entry("faiss", "faiss_kmeans", 1, threads=2)]
    peers.append(Entry("aoclda", "aocl_kmeans", ranks=1, threads=2))
    command = f"kmeans {{X}} -k {k} --mode lloyd --init {{start}} --max-iter 20 --tol 0"
    return Case("blobs", k, [*peers, ours("lloyd", command)], has_start=True)


def scaled(name):
    return Case(name, 30, [BRISC, ours("", COUNTS + " --standardize")], is_scaled=True)


def scaled_recipe(name):
    """brisc chooses its genes by another method, so the variances cannot be compared."""
    peer = Entry("brisc", "brisc_recipe", ranks=1, threads=2)
    return Case(name, 30, [peer, ours("", COUNTS + " --standardize --variable-genes 2000")], has_answer=False)


def choices(name, k, splits):
    """The default, against each mode and split that it could have taken."""
    command, ways = f"pca {{X}} -k {k}", product(("regular", "krylov"), splits)
    forced = [ours(f"{mode} by {split}", f"{command} --mode {mode} --split {split}") for mode, split in ways]
    return Case(name, k, [ours("", command), *forced])


def growing(label, command):
    return [ours(f"{label}, {copies}x rows", command, copies=copies) for copies in (1, 10)]


CASES = {
    "tall": Case("tall", 10, DENSE),
    "tall-double": Case("tall-double", 10, [SKLEARN_PCA, ours("", PCA)]),
    "thin": Case("thin", 10, DENSE),
    "wide": Case("wide", 20, [SKLEARN_PCA, ours("", "pca {X} -k 20")]),
    "long": Case("long", 100, [SKLEARN_PCA, ours("", "pca {X} -k 100")]),
    "long-few": Case("long", 20, [SKLEARN_PCA, ours("", "pca {X} -k 20")]),
    "flat": Case("flat", 10, [ours("regular", REGULAR), ours("", PCA)]),
    "sparse": Case("sparse", 50, SPARSE),
    "field": Case("field", 20, [*FIELD_PEERS, ours("", FIELD)]),
    "counts": Case("counts", 30, [SCANPY, ours("", COUNTS)]),
    "anomalies": Case("field", 20, [ours("", FIELD), ours("anomalies", FIELD + ANOMALIES)], has_answer=False),
    "recipe": Case("counts", 30, [RECIPE, ours("", COUNTS + " --variable-genes 2000")], has_answer=False),
    "cells-scaled": scaled("cells"),
    "counts-scaled": scaled("counts"),
    "cells-recipe": scaled_recipe("cells"),
    "counts-recipe": scaled_recipe("counts"),
    "documents": Case("documents", 100, [SKLEARN_PCA, ours("", "pca {X} -k 100")]),
    "features": Case("features", 512, [SKLEARN_COVARIANCE, ours("", "pca {X} -k 512")]),
    "table": Case("table", 5, [ARROW, ours("", "pca {X} -k 5")]),
    "slab": Case("slab", 20, [SKLEARN_PCA, ours("", "pca {X} -k 20")]),
    "genotypes": Case("genotypes", 10, GENOTYPES),
    "linkage": Case("linkage", 10, GENOTYPES),
    "lloyd": lloyd(256),
    "lloyd-few": lloyd(10),
    "blobs": Case("blobs", 256, CLUSTERING),
    "few": Case("blobs", 10, [SKLEARN_KMEANS, EMEANS, ours("", "kmeans {X} -k 10")]),
    "fashion": Case("fashion", 100, [EMEANS, ours("", "kmeans {X} -k 100")]),
    "fashion-1000": Case("fashion", 1000, [EMEANS, SUPER_KMEANS, ours("", "kmeans {X} -k 1000")]),
    "embeddings": Case("embeddings", 2048, [EMEANS, SUPER_KMEANS, *BY_TOL]),
    "many-clusters": Case("embeddings", 16384, [ours("", MANY), ours("256M", MANY + " --memory 256M")]),
    "topics": Case("documents", 100, [MINIBATCH, ours("", TOPICS)]),
    "memory-tall": Case("tall", 10, growing("regular", REGULAR) + growing("auto", PCA)),
    "memory-thin": Case("thin", 10, growing("auto", PCA)),
    "memory-blobs": Case("blobs", 256, growing("128M", BLOBS + " --memory 128M")),
    "checkpoint": Case("tall", 10, CHECKPOINT),
    **{f"auto-{name}": choices(name, 10, ["rows"]) for name in ("tall", "tall-double", "halves", "bytes")},
    "auto-long": choices("long", 20, ["columns"]),
    "auto-slab": choices("slab", 20, ["rows", "columns"]),
    "modes": Case("fashion", 10, MODES),
    "sketches": Case("tall", 10, SKETCHES),
}
