"""Time mpipca and its peers in turn on two cores, each as a whole process from file to result."""

import argparse
import json
import os
import statistics
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import inputs
import numpy as np
from threadpoolctl import threadpool_info


@dataclass
class Entry:
    """mpipca's arguments, or the name of a peer. {X} is the input, and {model} the last fit."""

    label: str
    command: str
    ranks: int = 2
    threads: int = 1
    copies: int = 1  # the input is given this many times
    seconds: list[float] = field(default_factory=list)
    inner: list[float] = field(default_factory=list)
    peak: int = 0
    passes: int | None = None
    result: np.ndarray | None = None


def ours(label, command, **how):
    return Entry(f"mpipca {label}".strip(), command, **how)


def peer(label, name):
    return Entry(label, name, *((2, 1) if label == "oneDAL" else (1, 2)))


def dense_pca():
    regular = "pca {X} -k 10 --mode regular"
    return [
        peer("scikit-learn", "sklearn_pca"),
        peer("oneDAL", "onedal_pca"),
        ours("", "pca {X} -k 10"),
        ours("regular", regular),
        ours("regular, 1 rank", regular, ranks=1),
        ours("regular, 1 x 2 threads", regular, ranks=1, threads=2),
        ours("transform", "transform {model} {X}"),
    ]


LLOYD = "kmeans {X} -k 256 --mode lloyd --init {start} --max-iter 20 --tol 0"
RIVALS = [("scikit-learn", "sklearn_kmeans"), ("oneDAL", "onedal_kmeans"), ("faiss", "faiss_kmeans")]
# A case's input, k, and entries.
CASES = {
    "tall": ("tall", 10, dense_pca()),
    "thin": ("thin", 10, dense_pca()),
    "wide": ("wide", 20, [peer("scikit-learn", "sklearn_pca"), ours("", "pca {X} -k 20")]),
    "flat": ("flat", 10, [ours("regular", "pca {X} -k 10 --mode regular"), ours("", "pca {X} -k 10")]),
    "sparse": (
        "sparse",
        50,
        [
            peer("scikit-learn", "sklearn_pca"),
            ours("", "pca {X} -k 50"),
            ours("--memory 256M", "pca {X} -k 50 --memory 256M"),
        ],
    ),
    "lloyd": ("blobs", 256, [*(peer(*rival) for rival in RIVALS), ours("lloyd", LLOYD)]),
    "blobs": (
        "blobs",
        256,
        [
            peer(*RIVALS[0]),
            peer("e-means", "emeans_kmeans"),
            ours("", "kmeans {X} -k 256"),
            ours("minibatch", "kmeans {X} -k 256 --mode minibatch"),
        ],
    ),
    "fashion": (
        "fashion",
        100,
        [peer(*RIVALS[0]), peer("e-means", "emeans_kmeans"), ours("", "kmeans {X} -k 100")],
    ),
    "memory-tall": (
        "tall",
        10,
        [
            ours(f"{mode}, {n}x rows", f"pca {{X}} -k 10 --mode {mode}", copies=n)
            for mode in ("regular", "auto")
            for n in (1, 10)
        ],
    ),
    "memory-thin": ("thin", 10, [ours(f"{n}x rows", "pca {X} -k 10", copies=n) for n in (1, 10)]),
    "memory-blobs": (
        "blobs",
        256,
        [ours(f"128M, {n}x rows", "kmeans {X} -k 256 --memory 128M", copies=n) for n in (1, 10)],
    ),
    "checkpoint": (
        "tall",
        10,
        [
            ours(f"10x rows{label}", "pca {X} -k 10 --mode regular" + flags, copies=10)
            for label, flags in (
                ("", ""),
                (", checkpoint", " --checkpoint {model}.ck"),
                (", saving each second", " --checkpoint {model}.ck --checkpoint-every 1"),
            )
        ],
    ),
    "modes": (
        "fashion",
        10,
        [
            ours(mode, f"pca {{X}} -k 10 --mode {mode}")
            for mode in ("regular", "power", "krylov", "tsqr", "randomized")
        ],
    ),
    "sketches": (
        "tall",
        10,
        [
            ours(
                f"{kind}, {height} rows",
                f"pca {{X}} -k 10 --mode randomized --sketch {kind} --extra-components {height - 10}",
            )
            for height in (20, 100, 500)
            for kind in ("sign", "fjlt")
        ],
    ),
}


def run_once(entry, case, folder, peers):
    name, k, _ = CASES[case]
    path, model, record = inputs.path_of(name, folder), folder / "model.h5", folder / "record.json"
    start = [inputs.path_of("start", folder)] if case == "lloyd" else []
    is_ours = entry.label.startswith("mpipca")
    if is_ours:
        places = {"{X}": [path] * entry.copies, "{start}": start}
        words = [
            part for word in entry.command.split() for part in places.get(word) or [word.format(model=model)]
        ]
        output = folder / "scores.h5" if words[0] == "transform" else model
        output.unlink(missing_ok=True)
        command = ["mpirun", "-n", entry.ranks, "mpipca", *words, "-o", output, "--json", record]
    else:
        launcher = [peers / "bin/mpirun", "-n", 2] if entry.ranks > 1 else []
        script = Path(__file__).with_name("peers.py")
        command = [
            *launcher,
            peers / "bin/python",
            script,
            entry.command,
            path,
            k,
            folder / "peer.npz",
            *start,
        ]
    environment = os.environ | {"OMP_NUM_THREADS": str(entry.threads)}
    if entry.label == "oneDAL":
        environment["LD_LIBRARY_PATH"] = str(peers / "lib")
    began = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)), env=environment, capture_output=True, text=True, timeout=1800
    )
    entry.seconds.append(time.perf_counter() - began)
    if done.returncode:
        raise SystemExit(f"{entry.label} failed:\n{done.stdout}{done.stderr}")
    if not is_ours:
        with np.load(folder / "peer.npz") as saved:
            entry.result, entry.peak = saved["result"], int(saved["peak"])
        return
    facts = json.loads(record.read_text())
    entry.inner.append(facts["seconds"]["total"])
    entry.peak, entry.passes = max(entry.peak, facts["peak_rss_bytes"]), facts["passes"]
    if output == model:
        n = facts["n_samples"]
        with h5py.File(model) as file:
            is_pca = "explained_variance" in file
            # Copies of the input leave the covariance as it is, but for its divisor.
            entry.result = (
                file["explained_variance"][()] * (n - 1) / (n - entry.copies)
                if is_pca
                else file["cluster_centers"][()]
            )


def quality(entry, path, k):
    if entry.result is None:
        return ""
    if entry.result.ndim == 2:
        return f"msd {inputs.mean_squared_distance(path, entry.result):,.3f}"
    return f"{np.abs(entry.result / inputs.variances(path, k) - 1).max():.0e}"


def best_rate(work, amount):
    times = []
    for _ in range(4):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return amount / min(times)


def ceiling(path, k, is_pca):
    """The time of one read, and of one pass's arithmetic, at this machine's measured rates."""
    square, buffer = np.ones((3000, 3000), np.float32), bytearray(2**20)
    flops = best_rate(lambda: square @ square[::-1].copy(), 2 * 3000**3)

    def read():
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass

    size = path.stat().st_size
    rate = best_rate(read, size)
    text = f"GEMM {flops / 1e9:.0f} GFLOP/s; one core reads {rate / 1e9:.1f} GB/s. "
    text += f"Ceilings: one read on 2 cores {size / rate / 2:.2f} s"
    with h5py.File(path) as file:
        if isinstance(file["X"], h5py.Dataset):
            n, values = len(file["X"]), file["X"].size
            text += (
                f", XᵀX {values * values / n / flops:.2f} s"
                if is_pca
                else f", one assignment {2 * values * k / flops:.2f} s"
            )
    return text + "."


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)} (default: all)")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs; the median counts (default: 3)")
    parser.add_argument(
        "--data", type=Path, default=Path("benchmark-data"), help="a folder with room for 9 GB"
    )
    parser.add_argument("--peers", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--no-peers", action="store_true", help="time mpipca alone")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"unknown case {unknown.pop()}; choose from {', '.join(CASES)}")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    arguments.data.mkdir(parents=True, exist_ok=True)
    print(
        ", ".join(
            f"{b['internal_api']} {b['version']} {b.get('architecture', '')}" for b in threadpool_info()
        )
    )

    for case in arguments.cases or CASES:
        name, k, entries = CASES[case]
        entries = [entry for entry in entries if entry.label.startswith("mpipca") or not arguments.no_peers]
        path = inputs.path_of(name, arguments.data)
        limits = ceiling(
            path, k, entries[-1].command.startswith(("pca", "transform"))
        )  # also fills the page cache
        for _ in range(arguments.repeats):
            for entry in entries:
                run_once(entry, case, arguments.data, arguments.peers.absolute())
        peers = [entry for entry in entries if not entry.label.startswith("mpipca")] or entries[:1]
        fastest = min(statistics.median(entry.seconds) for entry in peers)
        print(f"\n## {case}\n\n{limits}\n")
        print(
            "| | seconds | range | without launch | speed | error | MB a process | passes |\n"
            + "|---" * 8
            + "|"
        )
        for entry in entries:
            seconds = statistics.median(entry.seconds)
            inner = f"{statistics.median(entry.inner):.2f}" if entry.inner else ""
            print(
                f"| {entry.label} | {seconds:.2f} | {min(entry.seconds):.2f}-{max(entry.seconds):.2f} "
                f"| {inner} | {fastest / seconds:.2f}x | {quality(entry, path, k)} "
                f"| {entry.peak / 1e6:,.0f} | {entry.passes or ''} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
