"""A study as SLURM jobs: one for the data, an exclusive one per node count, and one for the report."""

import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from mpipca.errors import InputError, require
from mpipca.scaling.launchers import MPIPCA, output_of
from mpipca.scaling.study import Study
from mpipca.storage.atomic import write_errors, write_text
from mpipca.units import format_size

_GENERATED_BYTES = 4  # of a float32 value
_WHOLE_NODES = ("--exclusive", "--mem=0")  # --exclusive alone does not grant a node's memory


@dataclass(frozen=True)
class Site:
    """What a cluster's batch scripts must say: the partition, the account, the time limit and any setup."""

    partition: str | None
    account: str | None
    time: str
    lines: tuple[str, ...]
    setup: str | None

    def directives(self) -> list[str]:
        named = {"partition": self.partition, "account": self.account, "time": self.time}
        lines = [f"--{name}={shlex.quote(value)}" for name, value in named.items() if value]
        lines += [line.removeprefix("#SBATCH").strip() for line in self.lines]
        for line in lines:
            require(line.isprintable(), f"{line!r} would not stay one #SBATCH line. Remove its line break.")
        return lines

    def setup_text(self) -> str:
        try:
            return Path(self.setup).read_text(encoding="utf-8-sig") if self.setup else ""
        except (OSError, UnicodeError) as error:
            raise InputError(
                f"Cannot read --setup {self.setup} ({error}). Give a text file of shell lines."
            ) from None


def cores_per_node(partition: str | None) -> int:
    """The cores of a partition's smallest node. SLURM's own count of CPUs includes hardware threads."""
    nodes = os.environ.get("SLURM_JOB_NODELIST")
    among = ["-p", partition] if partition else ["-n", nodes] if nodes else []
    layouts = re.findall(r"(\d+):(\d+):\d+", output_of("sinfo", "-h", "--exact", "-o", "%z", *among))
    require(layouts, "sinfo did not tell how many cores a node has. Give --cores-per-node.")
    return min(int(sockets) * int(cores) for sockets, cores in layouts)


def write_scripts(study: Study, folder: Path, site: Site) -> Path:
    """Write a study's batch scripts. Returns the path of the one that submits them all."""
    directives = site.directives()
    setup = site.setup_text()
    scripts = folder / "slurm"
    with write_errors(scripts):
        scripts.mkdir(exist_ok=True)

    def write(name: str, own: list[str], *words: str) -> None:
        if any(line.startswith("--mem") for line in directives):  # SLURM refuses two kinds of limit
            own = [line for line in own if not line.startswith("--mem")]
        header = [f"--job-name=mpipca-{name}", f"--output={name}-%j.out", *own, *directives]
        shell = "#!/bin/bash -l" if setup else "#!/bin/bash"
        lines = [shell, *(f"#SBATCH {line}" for line in header), "", setup]
        command = shlex.join([*MPIPCA, "scale", *words])
        commands = [f"cd {shlex.quote(os.getcwd())} || exit", f"exec {command}"]
        write_text(scripts / f"{name}.sbatch", "\n".join([*lines, *commands, ""]))

    submit = ["#!/bin/bash", "set -euo pipefail", 'cd "$(dirname "$0")"', ""]
    submit += ['send() { sbatch --parsable --kill-on-invalid-dep=yes "$@" | cut -d";" -f1; }']
    waits = []
    if not study.input:
        write("data", ["--nodes=1", *_WHOLE_NODES], "run", str(folder), "--data-only")
        submit.append("data=$(send data.sbatch)")
        waits.append("afterok:$data")
    submit.append("# Timed jobs share the file system and the network, so each waits for the one before.")
    for number, nodes in enumerate(_node_counts(study)):
        allocation = [f"--nodes={nodes}", *_WHOLE_NODES]
        write(f"nodes-{nodes}", allocation, "run", str(folder), "--nodes", str(nodes))
        own = ",".join(waits + ["afterany:$run"] * bool(number))
        dependency = f'--dependency="{own}" ' if own else ""
        submit.append(f"run=$(send {dependency}nodes-{nodes}.sbatch)")
    write("report", ["--nodes=1", "--ntasks=1"], "report", str(folder))
    submit += [
        'report=$(send --dependency="afterany:$run" report.sbatch)',
        'echo "Submitted. Job $report builds the report."',
        "",
    ]
    write_text(scripts / "submit.sh", "\n".join(submit))
    return scripts / "submit.sh"


def cost(study: Study, folder: Path, site: Site) -> str:
    """What the study will take of the cluster, in words."""
    nodes = sum(_node_counts(study)) + (not study.input)
    limit = re.fullmatch(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?", site.time)
    charge = f"{nodes:,} nodes in all, each until --time {site.time} at most"
    if limit:
        days, first, second, third = (int(part or 0) for part in limit.groups())
        is_in_hours = limit[1] or limit[4]  # without days or seconds, SLURM reads minutes first
        of_day = first + second / 60 + third / 3600 if is_in_hours else first / 60 + second / 3600
        hours = 24 * days + of_day
        charge = f"at most {round(nodes * hours, 2):,g} node-hours"
    if study.input:
        input_size = format_size(_size_of(Path(study.input)))
        return f"The study reads {study.input} ({input_size}), and takes {charge}."
    size = _GENERATED_BYTES * study.most_rows * sum(study.features)
    place = study.data_path(folder, 0).parent
    return f"The study writes {format_size(size)} of data to {place}, and takes {charge}."


def _size_of(path: Path) -> int:
    return sum(one.stat().st_size for one in (path, *path.rglob("*")) if one.is_file())


def _node_counts(study: Study) -> list[int]:
    return sorted({point.nodes for point in study.points})


def submit(script: Path) -> str:
    """Run the script that submits a study's jobs, and return what it printed."""
    require(shutil.which("sbatch"), f"sbatch is not on the PATH. On a login node, run: bash {script}")
    done = subprocess.run(["bash", script], capture_output=True, text=True, check=False)
    require(
        not done.returncode, f"SLURM refused a job: {done.stderr.strip()}. Mend the options and run again."
    )
    return done.stdout.strip()
