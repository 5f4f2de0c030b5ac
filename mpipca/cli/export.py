import click

from mpipca.cli import flags
from mpipca.cli.job import job


@flags.command()
@click.argument("model")
@flags.output("OUT", "The result: .nc, .csv or .npy.")
@flags.first_components
def export(model: str, k: int | None, output: str) -> None:
    """Write a model's components or centres: as NetCDF on the input's grid, as CSV, or for NumPy.

    \b
    Example:
      mpipca export model.h5 -o eofs.nc
    """
    with job({"output": output}) as runtime:
        from mpipca.api import exporting

        what = runtime.group.on_root(exporting.export, runtime, model, k, output)
        if runtime.group.is_root:
            print(f"Wrote the {what} to {output}.")
