"""Formats that mpipca recognizes and does not read, each with a way to convert it."""

import re
import shlex

from mpipca.errors import InputError, require
from mpipca.sources.folders import stem_of, suffix_of

_PLINK2 = "Convert them: plink2 {} --max-alleles 2 --make-bed --out {{stem}}"
_GENOTYPES = {
    ".vcf": "--vcf {path}",
    ".bcf": "--bcf {path}",
    ".bgen": "--bgen {path} ref-first --sample {stem}.sample",
    ".pgen": "--pfile {stem}",
    ".ped": "--pedmap {stem}",
}
_GRIB = "is GRIB. Convert it to NetCDF: cdo -f nc4 copy {path} {stem}.nc"
_TIFF = (
    "is a TIFF. Convert it, and give --sample-axis for its pixels: "
    "rioxarray.open_rasterio({text}).rename('cube').to_netcdf({netcdf}) for a GeoTIFF, "
    "or numpy.save({array}, tifffile.imread({text}))"
)
_ENVI = (
    "is an ENVI cube. Convert it, and give --sample-axis 0,1 for its pixels: "
    "numpy.save({array}, spectral.open_image({header}).load())"
)
_TRAJECTORY = (
    "is a molecular trajectory. Align its frames, or the first components show only how the molecule "
    "moves as a whole, and save them: t = mdtraj.load({text}, top=TOPOLOGY); "
    "numpy.save({array}, t.superpose(t, 0).xyz)"
)
_BY_SUFFIX = {
    **{
        suffix: f"holds genotypes as {suffix}, and mpipca reads them from a .bed. {_PLINK2.format(reading)}"
        for suffix, reading in _GENOTYPES.items()
    },
    **dict.fromkeys((".grib", ".grb", ".grib1", ".grib2", ".grb2"), _GRIB),
    **dict.fromkeys((".tif", ".tiff"), _TIFF),
    **dict.fromkeys((".hdr", ".bsq", ".bil", ".bip"), _ENVI),
    **dict.fromkeys((".xtc", ".trr", ".dcd", ".lammpstrj"), _TRAJECTORY),
}
_BY_START = {
    rb"##fileformat=VCF": ".vcf",
    rb"GRIB...[\1\2]": ".grib",  # with its edition
    rb"II[*+]\0|MM\0[*+]": ".tif",
    rb"ENVI\r?\n": ".hdr",
    rb"\0\0\x07[\xc9\xcb]|(T\0\0\0|\0\0\0T)CORD": ".xtc",  # GROMACS' two, and DCD
}


def refuse_foreign(path: str, head: bytes) -> None:
    """Raise with a conversion, if the file's first bytes or its name show such a format."""
    name = path.removesuffix(".bgz")  # which no reader here unpacks
    starts = (suffix for start, suffix in _BY_START.items() if re.match(start, head, re.DOTALL))
    suffix = next(starts, suffix_of(name))
    stem = str(stem_of(name))
    require(suffix not in (".bim", ".fam"), f"{path} is only a part of a PLINK fileset. Name {stem}.bed.")
    if suffix in _BY_SUFFIX:
        in_shell = {"path": shlex.quote(path), "stem": shlex.quote(stem)}
        in_python = {"text": path, "netcdf": f"{stem}.nc", "array": f"{stem}.npy", "header": f"{stem}.hdr"}
        words = in_shell | {key: repr(value) for key, value in in_python.items()}
        raise InputError(f"{path} {_BY_SUFFIX[suffix].format(**words)}")
