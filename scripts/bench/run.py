"""Time mpipca and its peers in turn on two cores, each as a whole process from file to result."""

import argparse
import json
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import ceiling
import figure
import h5py
import inputs
import numpy as np
import simulation
from cases import CASES
from threadpoolctl import threadpool_info

LONG_SECONDS = 10  # a run this long averages the noise itself, and is not repeated
HEADER = "| | seconds | range | without launch | speed | error | MB a process | passes |\n" + "|---" * 8 + "|"


@dataclass(frozen=True)
class Run:
    seconds: float
    peak: int
    result: np.ndarray | None  # variances, or centres
    record: dict | None = None


def timed(entry, command, **environment):
    environment = os.environ | environment | {"OMP_NUM_THREADS": str(entry.threads)}
    began = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)), env=environment, capture_output=True, text=True, timeout=1800
    )
    if done.returncode:
        raise SystemExit(f"{entry.label} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - began


def run_ours(entry, path, start):
    model, scores, record = (path.with_name(name) for name in ("model.h5", "scores.h5", "record.json"))
    places = {"{X}": [path] * entry.copies, "{start}": start}
    words = [
        part for word in entry.command.split() for part in places.get(word) or [word.format(model=model)]
    ]
    output = scores if words[0] == "transform" else model
    output.unlink(missing_ok=True)
    seconds = timed(entry, ["mpirun", "-n", entry.ranks, "mpipca", *words, "-o", output, "--json", record])
    facts, result = json.loads(record.read_text()), None
    if words[0] == "pca":  # copies of the input leave the covariance as it is, but for its divisor
        n = facts["n_samples"]
        result = np.array(facts["explained_variance"]) * (n - 1) / (n - entry.copies)
    elif words[0] == "kmeans":
        with h5py.File(model) as file:
            result = file["cluster_centers"][()]
    return Run(seconds, facts["peak_rss_bytes"], result, facts)


def run_peer(entry, path, start, k, peers):
    launcher = [peers / "bin/mpirun", "-n", entry.ranks] if entry.ranks > 1 else []
    script, output = Path(__file__).with_name("peers.py"), path.with_name("peer.npz")
    libraries = {"LD_LIBRARY_PATH": str(peers / "lib")} if launcher else {}
    command = [*launcher, peers / "bin/python", script, entry.command, path, k, output, *start]
    seconds = timed(entry, command, **libraries)
    with np.load(output) as saved:
        return Run(seconds, int(saved["peak"]), saved["result"])


def error_of(result, path, k):
    if result is None:
        return ""
    if result.ndim == 2:
        return f"msd {inputs.mean_squared_distance(path, result):.7g}"
    return f"{np.abs(result / inputs.variances(path, k) - 1).max():.0e}"


def measure(name, arguments):
    case = CASES[name]
    path = inputs.path_of(case.input, arguments.data)
    start = [inputs.first_rows(path, case.k)] if case.has_start else []
    print(f"\n## {name}\n\n{ceiling.describe(case, path)}\n", flush=True)
    runs = {entry: [] for entry in case.entries if entry.is_ours or not arguments.no_peers}
    for _ in range(arguments.repeats):
        for entry, own in runs.items():
            if own and own[0].seconds > LONG_SECONDS:
                continue
            ceiling.read(path)  # idle pages leave the cache
            if entry.is_ours:
                own.append(run_ours(entry, path, start))
            else:
                own.append(run_peer(entry, path, start, case.k, arguments.peers.absolute()))

    seconds = {entry: [run.seconds for run in own] for entry, own in runs.items()}
    rivals = [entry for entry in runs if not entry.is_ours] or list(runs)[:1]
    fastest = min(median(seconds[entry]) for entry in rivals)
    errors = {
        entry: error_of(own[-1].result, path, case.k) if case.has_answer else ""
        for entry, own in runs.items()
    }
    if name == "embeddings":
        points = {entry.label: (median(seconds[entry]), float(errors[entry].split()[1])) for entry in runs}
        figure.draw(points, path.with_name("time-and-loss.png"))
    print(HEADER)
    for entry, own in runs.items():
        times = seconds[entry]
        cells = [
            entry.label,
            f"{median(times):.2f}",
            f"{min(times):.2f}-{max(times):.2f}",
            f"{median(run.record['seconds']['total'] for run in own):.2f}" if entry.is_ours else "",
            f"{fastest / median(times):.2f}x",
            errors[entry],
            f"{max(run.peak for run in own) / 1e6:,.0f}",
            str(own[-1].record["passes"]) if entry.is_ours else "",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)} (default: all)")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs; the median counts (default: 3)")
    parser.add_argument("--data", type=Path, default="benchmark-data", help="a folder with room for 14 GB")
    parser.add_argument("--peers", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--no-peers", action="store_true", help="time mpipca alone")
    parser.add_argument("--simulate", metavar="RANKS", help="instead, simulate so many ranks, as 2,8,32,64")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"unknown case {unknown.pop()}; choose from {', '.join(CASES)}")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    arguments.data.mkdir(parents=True, exist_ok=True)
    for library in threadpool_info():
        print(library["internal_api"], library["version"], library.get("architecture", ""))
    if arguments.simulate:
        simulation.run(arguments.cases, list(map(int, arguments.simulate.split(","))), arguments.data)
        return
    for name in arguments.cases or CASES:
        measure(name, arguments)


if __name__ == "__main__":
    main()
