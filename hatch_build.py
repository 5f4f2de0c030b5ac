"""Compiles the kernels, once for each instruction set, when a wheel is built.

CC and CFLAGS are obeyed, but for flags that could change a result or a set's instructions.
"""

import os
import re
import runpy
import shlex
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SETS = runpy.run_path(str(Path(__file__).parent / "mpipca/kernels/sets.py"))
PLATFORM = sysconfig.get_platform().replace("-", "_").replace(".", "_")
IS_X86 = PLATFORM.endswith("x86_64")
NAMES = list(SETS["FLAGS"]) if IS_X86 else ["portable"]
# Flags for the processor (-m, and Intel's -x and -ax) or for code generation (-f) are ours to set.
OVERRULED = re.compile(r"-(Ofast|m|x|ax|f(?!(no-)?sanitize|use-ld|stack-protector))")
# These come last, since some compilers have fast math or the build node's processor as their default.
FLAGS = "-std=gnu11 -fPIC -shared -fno-fast-math -fno-math-errno -ffp-contract=fast".split()


def compile_set(name: str) -> str:
    """Compile one set. Gives what the compiler said if it failed, or nothing."""
    given = shlex.split(f"{os.environ.get('CC') or 'cc'} -O3 -Wall -Wextra {os.environ.get('CFLAGS', '')}")
    command = [word for word in given if not OVERRULED.match(word)]
    command += [*FLAGS, f"-DSET_NUMBER={list(SETS['FLAGS']).index(name)}"]
    if IS_X86:
        command += ["-march=x86-64", *SETS["FLAGS"][name]]
    command += [SETS["FOLDER"] / "kernels.c", "-o", SETS["library_paths"]()[name], "-lm"]
    try:
        done = subprocess.run(command, capture_output=True)
    except OSError as error:
        return str(error)
    return f"exit {done.returncode}: {done.stderr.decode(errors='replace')}" if done.returncode else ""


def compile_all(names: list[str]) -> dict[str, str]:
    """The failures, by set."""
    for old in SETS["FOLDER"].glob("*.so"):
        old.unlink()
    with ThreadPoolExecutor() as pool:
        return {name: said for name, said in zip(names, pool.map(compile_set, names), strict=True) if said}


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        failures = compile_all(NAMES)
        for name, said in failures.items():
            self.app.display_warning(
                f"mpipca will run without its {name} kernels, which need GCC 8 or later, or Clang: {said}"
            )
        if len(failures) < len(NAMES):
            build_data["artifacts"].append("mpipca/kernels/c/*.so")
            build_data.update(pure_python=False, tag=f"py3-none-{PLATFORM}")


if __name__ == "__main__":  # compiles all sets, or the named ones, in place
    sys.exit("\n".join(compile_all(sys.argv[1:] or NAMES).values()) or None)
