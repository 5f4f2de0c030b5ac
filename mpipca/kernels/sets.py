"""The sets of compiled kernels and their files. The build reads this too, so it imports no package."""

from pathlib import Path
from zlib import crc32

FOLDER = Path(__file__).with_name("c")
_AVX2 = ["-mavx2", "-mfma"]
_AVX512 = [*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mprefer-vector-width=512"]
# A processor that runs one of these runs those before it.
FLAGS = {"portable": [], "avx2": _AVX2, "avx512": _AVX512, "avx512vnni": [*_AVX512, "-mavx512vnni"]}


def library_paths() -> dict[str, Path]:
    """The file of each set. Its name holds a digest of the sources, so a stale library is never loaded."""
    digest = crc32(b"".join(path.read_bytes() for path in sorted(FOLDER.glob("*.[ch]"))))
    return {name: FOLDER / f"{name}-{digest:08x}.so" for name in FLAGS}
