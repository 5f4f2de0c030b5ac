"""Time mpipca and its peers in turn on two cores: as whole processes, and for their work alone."""

import argparse
import os
import sys
from pathlib import Path
from statistics import median

import ceiling
import figure
import inputs
import numpy as np
import simulation
import timing
from cases import CASES

LONG_SECONDS = 10  # a run this long averages the noise itself, and is not repeated
COLUMNS = "", "seconds", "range", "speed", "work alone", "speed", "error", "MB a process", "kernels"
COLUMNS += "passes", "from the limit"


def runs_in_turn(case, path, arguments):
    """Each program's runs. A peer's are under the BLAS setting that was its fastest in the first round."""
    start = [inputs.first_rows(path, case.k)] if case.has_start else []
    runs, settings = {}, {}

    def run(entry, setting):
        if entry.is_ours:
            return timing.run_ours(entry, path, start, setting)
        return timing.run_peer(entry, path, start, setting, case.k, arguments.peers.absolute())

    for entry in case.entries:
        if entry.is_ours:
            runs[entry], settings[entry] = [run(entry, {})], {}
            continue
        untried = [] if arguments.no_peers else list(timing.BLAS_SETTINGS)
        while untried:
            setting = untried.pop(0)
            try:
                trial = run(entry, setting)
            except timing.Failed as failure:  # not every peer runs on every processor
                print(failure, file=sys.stderr)
                continue
            if not setting:
                untried += timing.fairer_settings(trial)
            if entry not in runs or trial.seconds < runs[entry][0].seconds:
                runs[entry], settings[entry] = [trial], setting
    for _ in range(arguments.repeats - 1):
        for entry, own in runs.items():
            if own[0].seconds <= LONG_SECONDS:
                own.append(run(entry, settings[entry]))
    return runs


def error_of(result, path, case):
    if result is None or not case.has_answer:
        return ""
    if result.ndim == 2:
        return f"msd {inputs.mean_squared_distance(path, result):.7g}"
    return f"{np.abs(result / inputs.variances(path, case.k, case.is_scaled) - 1).max():.0e}"


def measure(name, arguments):
    case = CASES[name]
    path = inputs.path_of(case.input, arguments.data)
    limit = ceiling.Ceiling.of(path)
    print(f"\n## {name}\n\n{limit}\n", flush=True)
    runs = runs_in_turn(case, path, arguments)

    whole = {entry: median(run.seconds for run in own) for entry, own in runs.items()}
    work = {entry: median(run.work_seconds for run in own) for entry, own in runs.items()}
    errors = {entry: error_of(own[-1].result, path, case) for entry, own in runs.items()}
    rivals = [entry for entry in runs if not entry.is_ours] or list(runs)[:1]
    if name == "embeddings":
        points = {entry.label: (whole[entry], float(errors[entry].split()[1])) for entry in runs}
        figure.draw(points, path.with_name("time-and-loss.png"))
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for entry, own in runs.items():
        middle = sorted(own, key=lambda run: run.work_seconds)[len(own) // 2]
        cells = [
            entry.label,
            f"{whole[entry]:.2f}",
            f"{min(run.seconds for run in own):.2f}-{max(run.seconds for run in own):.2f}",
            f"{min(map(whole.get, rivals)) / whole[entry]:.2f}x",
            f"{work[entry]:.2f}",
            f"{min(map(work.get, rivals)) / work[entry]:.2f}x",
            errors[entry],
            f"{max(run.peak for run in own) / 1e6:,.0f}",
            ", ".join(middle.kernels),
            str(middle.record["passes"]) if entry.is_ours else "",
            limit.distance(middle.record) if entry.is_ours else "",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)} (default: all)")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs; the median counts (default: 3)")
    parser.add_argument("--data", type=Path, default="benchmark-data", help="a folder with room for 16 GB")
    parser.add_argument("--peers", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--no-peers", action="store_true", help="time mpipca alone")
    parser.add_argument("--simulate", metavar="RANKS", help="instead, simulate so many ranks, as 2,8,32,64")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"unknown case {unknown.pop()}; choose from {', '.join(CASES)}")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: ceiling.CORES])
    arguments.data.mkdir(parents=True, exist_ok=True)
    if arguments.simulate:
        simulation.run(arguments.cases, list(map(int, arguments.simulate.split(","))), arguments.data)
        return
    for name in arguments.cases or CASES:
        measure(name, arguments)


if __name__ == "__main__":
    main()
