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

_WHOLE_NODES = ("--exclusive", "--mem=0")  # --exclusive alone does not grant a node's memory


@dataclass(frozen=True)
class Site:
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
    """Of the smallest node. SLURM's own count of CPUs includes hardware threads."""
    nodes = os.environ.get("SLURM_JOB_NODELIST")
    among = ["-p", partition] if partition else ["-n", nodes] if nodes else []
    layouts = re.findall(r"(\d+):(\d+):\d+", output_of("sinfo", "-h", "--exact", "-o", "%z", *among))
    require(layouts, "sinfo did not tell how many cores a node has. Give --cores-per-node.")
    return min(int(sockets) * int(cores) for sockets, cores in layouts)


def write_scripts(study: Study, folder: Path, site: Site) -> Path:
    """Returns the script that submits them all."""
    directives, setup, scripts = site.directives(), site.setup_text(), folder / "slurm"
    with write_errors(scripts):
        scripts.mkdir(exist_ok=True)

    def write(name: str, own: list[str], *words: str) -> None:
        if any(line.startswith("--mem") for line in directives):  # SLURM refuses two kinds of limit
            own = [line for line in own if not line.startswith("--mem")]
        header = [f"--job-name=mpipca-{name}", f"--output={name}-%j.out", *own, *directives]
        lines = [
            "#!/bin/bash -l" if setup else "#!/bin/bash",
            *(f"#SBATCH {line}" for line in header),
            "",
            setup,
        ]
        commands = [
            f"cd {shlex.quote(os.getcwd())} || exit",
            f"exec {shlex.join([*MPIPCA, 'scale', *words])}",
        ]
        write_text(scripts / f"{name}.sbatch", "\n".join([*lines, *commands, ""]))

    submit = ["#!/bin/bash", "set -euo pipefail", 'cd "$(dirname "$0")"', "", "runs=afterany"]
    submit += ['send() { sbatch --parsable --kill-on-invalid-dep=yes "$@" | cut -d";" -f1; }']
    wait_for_data = ""
    if not study.input:
        write("data", ["--nodes=1", *_WHOLE_NODES], "run", str(folder), "--data-only")
        submit.append("data=$(send data.sbatch)")
        wait_for_data = '--dependency="afterok:$data" '
    for nodes in sorted({point.nodes for point in study.points}):
        write(
            f"nodes-{nodes}", [f"--nodes={nodes}", *_WHOLE_NODES], "run", str(folder), "--nodes", str(nodes)
        )
        submit.append(f"runs+=:$(send {wait_for_data}nodes-{nodes}.sbatch)")
    write("report", ["--nodes=1", "--ntasks=1"], "report", str(folder))
    submit += [
        'report=$(send --dependency="$runs" report.sbatch)',
        'echo "Submitted. Job $report builds the report."',
        "",
    ]
    write_text(scripts / "submit.sh", "\n".join(submit))
    return scripts / "submit.sh"


def submit(script: Path) -> str:
    require(shutil.which("sbatch"), f"sbatch is not on the PATH. On a login node, run: bash {script}")
    done = subprocess.run(["bash", script], capture_output=True, text=True, check=False)
    require(
        not done.returncode, f"SLURM refused a job: {done.stderr.strip()}. Mend the options and run again."
    )
    return done.stdout.strip()
