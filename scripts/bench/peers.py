"""One peer's job, from the file to a saved result: peers.py PEER RUNS FILE K RESULT [START].

The last of the runs is timed from within, so a second one shows the work without the imports.
"""

import atexit
import os
import resource
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import h5py
import numpy as np


def load(path, share=(0, 1)):
    with h5py.File(path) as file:
        stored = file["X"]
        if isinstance(stored, h5py.Group):
            from scipy import sparse

            parts = tuple(stored[name][()] for name in ("data", "indices", "indptr"))
            return sparse.csr_matrix(parts, shape=tuple(stored.attrs["shape"]))
        rank, ranks = share
        rows = stored[len(stored) * rank // ranks : len(stored) * (rank + 1) // ranks]
    return rows.reshape(len(rows), -1).astype(np.result_type(rows, np.float32), copy=False)


def sklearn_pca(path, k, start):
    from sklearn.decomposition import PCA

    return PCA(k, random_state=0).fit(load(path)).explained_variance_


def sklearn_field(path, k, start):
    import netCDF4
    from sklearn.decomposition import PCA

    with netCDF4.Dataset(path) as file:
        field, weights = file["sst"][:], np.sqrt(np.cos(np.radians(file["lat"][:].data)))[:, None]
    is_sea = ~field.mask[0]
    rows = field.data.reshape(len(field), -1).compress(is_sea.ravel(), axis=1)
    rows *= np.broadcast_to(weights, is_sea.shape)[is_sea].astype(rows.dtype)
    return PCA(k, copy=False, random_state=0).fit(rows).explained_variance_


def xeofs_field(path, k, start):
    import xarray
    import xeofs

    model = xeofs.single.EOF(k, use_coslat=True, random_state=0).fit(xarray.load_dataarray(path), "time")
    return model.explained_variance().values


def scanpy_counts(path, k, start):
    import scanpy

    cells = scanpy.read_h5ad(path)
    scanpy.pp.normalize_total(cells, target_sum=1e4)
    scanpy.pp.log1p(cells)
    scanpy.pp.pca(cells, k)
    return cells.uns["pca"]["variance"]


def scanpy_recipe(path, k, start):
    import scanpy

    cells = scanpy.read_h5ad(path)
    scanpy.pp.normalize_total(cells, target_sum=1e4)
    scanpy.pp.log1p(cells)
    scanpy.pp.highly_variable_genes(cells, n_top_genes=2000)
    scanpy.pp.pca(cells, k)
    return cells.uns["pca"]["variance"]


def brisc_counts(path, k, start):
    from brisc import SingleCell

    cells = SingleCell(path, num_threads=2).skip_qc().normalize(method="logCP10k", inplace=True)
    return cells.pca(hvg_column=None, num_PCs=k).obsm["pca"].var(axis=0, ddof=1, dtype=float)


def brisc_recipe(path, k, start):
    from brisc import SingleCell

    cells = SingleCell(path, num_threads=2).skip_qc().hvg(num_genes=2000)
    cells = cells.normalize(method="logCP10k", inplace=True)
    return cells.pca(num_PCs=k).obsm["pca"].var(axis=0, ddof=1, dtype=float)


def sklearn_covariance(path, k, start):
    from sklearn.decomposition import PCA

    return PCA(k, svd_solver="covariance_eigh").fit(load(path)).explained_variance_


def arrow_table(path, k, start):
    from pyarrow import csv
    from sklearn.decomposition import PCA

    return (
        PCA(k)
        .fit(np.column_stack([column.to_numpy() for column in csv.read_csv(path).columns]))
        .explained_variance_
    )


def sklearn_kmeans(path, k, start):
    from sklearn.cluster import KMeans

    settings = {"random_state": 0} if start is None else {"init": start, "max_iter": 20, "tol": 0}
    return KMeans(k, **settings).fit(load(path)).cluster_centers_


def sklearn_minibatch(path, k, start):
    from sklearn.cluster import MiniBatchKMeans

    return MiniBatchKMeans(k, random_state=0).fit(load(path)).cluster_centers_


def aocl_kmeans(path, k, start):
    from aoclda.clustering import kmeans

    model = kmeans(k, C=start, n_init=1, max_iter=20, tol=0)
    model.fit(load(path))
    return model.cluster_centres


@cache
def onedal():
    import daal4py

    daal4py.daalinit(1)
    atexit.register(daal4py.daalfini)
    return daal4py


def onedal_rows(path):
    return load(path, (onedal().my_procid(), onedal().num_procs()))


def onedal_pca(path, k, start):
    covariance = onedal().covariance(fptype="float", distributed=True).compute(onedal_rows(path)).covariance
    return np.linalg.eigvalsh(covariance.astype(float))[::-1][:k] if onedal().my_procid() == 0 else None


def onedal_kmeans(path, k, start):
    fitted = onedal().kmeans(k, 20, fptype="float", distributed=True).compute(onedal_rows(path), start)
    return fitted.centroids if onedal().my_procid() == 0 else None


def faiss_kmeans(path, k, start):
    import faiss

    rows = load(path)
    model = faiss.Kmeans(rows.shape[1], k, niter=20, max_points_per_centroid=len(rows))  # else it subsamples
    model.train(rows, init_centroids=start)
    return model.centroids


def emeans_kmeans(path, k, start):
    from faiss.contrib.e_means import NumpyEmeans

    rows = load(path)
    return NumpyEmeans(rows.shape[1], k, capture_assignments=False).train(rows)[0]


def super_kmeans(path, k, start):
    from superkmeans import SuperKMeans

    rows = load(path)
    return SuperKMeans(n_clusters=k, dimensionality=rows.shape[1]).train(rows)


def plink2_pca(path, k, start):
    stem = path.removesuffix(".bed")
    options = ["--pca", "approx", str(k), "--threads", os.environ["OMP_NUM_THREADS"]]
    subprocess.run(["plink2", "--bfile", stem, *options, "--out", stem], check=True)
    people, variants = (Path(stem + suffix).read_text().count("\n") for suffix in (".fam", ".bim"))
    return np.loadtxt(f"{stem}.eigenval") * variants / (people - 1)


def blas_kernels():
    from threadpoolctl import threadpool_info

    return sorted({library["architecture"] for library in threadpool_info() if "architecture" in library})


def peak_bytes():
    with open("/proc/self/status") as status:
        own = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    return 1024 * max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)


if __name__ == "__main__":
    peer, runs, path, k, output, *start = sys.argv[1:]
    for run in range(int(runs)):
        if run:  # the first run may have left its memory in pieces, so as much again is touched in one
            np.ones(peak_bytes(), np.uint8)
        began = time.perf_counter()
        result = globals()[peer](path, int(k), load(start[0]) if start else None)
        seconds = time.perf_counter() - began
    if result is not None:
        np.savez(output, result=result, peak=peak_bytes(), seconds=seconds, kernels=blas_kernels())
