"""Strong and weak scaling on many real ranks, each timed as if it had a core. See docs/scaling.md."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import ceiling
import figure
import inputs
import numpy as np
import psutil
from cases import CASES

STRONG = {  # each with its name in the figure, which must speak for itself
    "counts": "100,000 cells",
    "documents": "200,000 documents",
    "wide": "20,000 x 20,000",
    "long-few": "2,000 x 200,000",
    "features": "60,000 x 4,096",
    "field": "a climate field",
}
WEAK = "slab"  # which is named once for each rank
MEMORY = "--memory", "2G"  # a rank's, as on a cluster
USABLE_MEMORY = 0.75  # of this machine's, for all ranks together
CLOCK = Path(__file__).with_name("clock")
HEADER = "| ranks | seconds | gain | serial share | cost model | mode | passes | error | MB a rank |\n"
HEADER += "|---" * 9 + "|"
# The plan does not tell its seconds, of which only ratios mean anything.
PLANNING = """
import sys
from mpipca.cli.main import main
from mpipca.engine.plan import Plan
Plan.described = lambda plan, _: sys.exit(print(plan.seconds))
main()
"""


def compiled_clock(folder):
    library, prefix = folder / "clock.so", Path(sys.prefix)
    mpi = [f"-I{prefix}/include", prefix / "lib/libmpi.so.12", f"-Wl,-rpath,{prefix}/lib"]
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", CLOCK / "clock.c", *mpi, "-lm", "-o", library], check=True
    )
    return library


def record_of(words, ranks, folder, clock=None):
    """Of a job whose ranks are bound to a core each, as under srun. Without a clock, it is a real run."""
    cores, variables = sorted(os.sched_getaffinity(0)), []
    if clock:
        (folder / "sent").write_bytes(b"")
        variables = [f"LD_PRELOAD={clock}", f"VIRTUAL_FILE={folder / 'sent'}", f"PYTHONPATH={CLOCK}"]
    binding = (
        f'cores=({" ".join(map(str, cores))}); exec taskset -c "${{cores[PMI_RANK % {len(cores)}]}}" env "$@"'
    )
    outputs = ["-o", folder / "model.h5", "--json", folder / "record.json"]
    command = [
        "mpirun",
        "-n",
        ranks,
        "bash",
        "-c",
        binding,
        "-",
        *variables,
        "mpipca",
        *words,
        *MEMORY,
        *outputs,
    ]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=1800)
    if done.returncode:
        raise SystemExit(f"{ranks} ranks failed:\n{done.stdout}{done.stderr}")
    return json.loads((folder / "record.json").read_text())


def planned_seconds(words, ranks):
    command = [sys.executable, "-c", PLANNING, *words, *MEMORY, "--dry-run", "--ranks", ranks, "--threads", 1]
    return float(subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout)


def error_of(record, path, k, copies):
    n = record["n_samples"]
    if "inertia" in record:
        return f"msd {record['inertia'] / n:.7g}"
    variances = np.array(record["explained_variance"]) * (n - 1) / (n - copies)
    return f"{np.abs(variances / inputs.variances(path, k) - 1).max():.0e}"


def study(name, all_ranks, data, folder, clock):
    """Print a case's table, and return its seconds by the ranks."""
    case, seconds, peak = CASES[name], {}, 0
    path = inputs.path_of(case.input, data)
    command = next(entry.command for entry in case.entries if entry.is_ours).split()
    for ranks in all_ranks:
        copies = ranks if name == WEAK else 1
        words = [part for word in command for part in ([path] * copies if word == "{X}" else [word])]
        ceiling.read(path)
        if not seconds:
            real = record_of(words, ranks, folder)["seconds"]["total"]
            print(f"\n## {name}, simulated\n\nA real run on {ranks} ranks takes {real:.2f} s.\n\n{HEADER}")
        elif ranks * peak > USABLE_MEMORY * psutil.virtual_memory().total:
            print(f"| {ranks} | would not fit in this machine's memory |")
            continue
        record = record_of(words, ranks, folder, clock)
        seconds[ranks], peak = record["seconds"]["total"], record["peak_rss_bytes"]
        cells = [
            ranks,
            f"{seconds[ranks]:.2f}",
            f"{seconds[all_ranks[0]] / seconds[ranks]:.2f}",
            f"{record['serial_share']:.0%}",
            f"{planned_seconds(words, ranks):.2f}",
            f"{record['mode']} by {record['split']}",
            record["passes"],
            error_of(record, path, case.k, copies),
            f"{peak / 1e6:.0f}",
        ]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return seconds


def run(names, all_ranks, data):
    with tempfile.TemporaryDirectory(dir=data) as temporary:
        folder = Path(temporary).absolute()
        clock = compiled_clock(folder)
        seconds = {name: study(name, all_ranks, data, folder, clock) for name in names or (*STRONG, WEAK)}
    weak = seconds.pop(WEAK, {})
    strong = {STRONG.get(name, name): by_ranks for name, by_ranks in seconds.items()}
    figure.draw_scaling(strong, weak, data / "scaling.png")
