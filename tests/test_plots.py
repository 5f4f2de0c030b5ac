from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from jobs import cli, refusal
from matplotlib.image import imread
from matrices import blobs, decaying, write

from mpipca import fit_kmeans, fit_pca
from mpipca.plots import models, scores, style


@pytest.fixture
def drawn(monkeypatch):
    """The axes of the figure that is saved next."""
    found, save = [], style.save
    monkeypatch.setattr(
        style,
        "save",
        lambda path, draw, inches: save(path, lambda f: (draw(f), found.extend(f.axes)), inches),
    )
    return found


def test_images_show_the_components_and_the_scree_their_variances(drawn):
    model = fit_pca(decaying(90, 30).reshape(90, 5, 6), 3)
    models.draw(model, None, "m.png")
    np.testing.assert_allclose(drawn[0].lines[0].get_ydata(), model.explained_variance)
    np.testing.assert_allclose(
        [axes.images[0].get_array() for axes in drawn if axes.images], model.components.reshape(3, 5, 6)
    )
    assert imread("m.png").std() > 0.05


@pytest.mark.parametrize("fit", [fit_pca, fit_kmeans])
def test_names_are_drawn_as_text(fit):
    frame = pd.DataFrame(decaying(90, 3), columns=[r"$\nonsense$", "<script>", "c"])
    models.draw(fit(frame, 2), None, "m.svg")
    assert "nonsense" in Path("m.svg").read_text() and "<script>" not in Path("m.svg").read_text()


def test_a_field_is_drawn_as_a_map(shared, drawn):
    models.draw(fit_pca(shared / "netcdf4/ostia_monthly.nc", 2), None, "m.pdf")
    maps = [axes for axes in drawn if axes.get_ylabel() == "latitude"]
    assert len(maps) == 2 and maps[0].get_xlim()[1] == pytest.approx(360, abs=1)
    assert maps[0].collections[0].get_array().mask.sum() == 2055


def test_the_density_counts_every_row_and_takes_colours(drawn, monkeypatch):
    monkeypatch.setattr(scores, "_PIECE_VALUES", 1)
    fit_pca(write("x.h5", blobs(12_000, 5, 3, spread=3)[0]), 2, output="m.h5")
    cli("transform m.h5 x.h5 -o s.h5")
    scores.draw("s.h5", None, "s.png")
    assert drawn[0].images[0].get_array().sum() == 12_000
    fit_kmeans("s.h5", 3, output="c.h5")
    cli("transform c.h5 s.h5 -o a.h5")
    cli("plot s.h5 --assignments a.h5 -o s.png")
    pixels = imread("s.png")[:, :900, :3].reshape(-1, 3)
    assert all((np.abs(pixels - colour).max(axis=1) < 0.2).sum() > 20 for colour in scores._PALETTE[:3])
    cli("transform c.h5 s.h5 --row-range 0:9 -o few.h5")
    assert "differ in their rows" in refusal("plot s.h5 --assignments few.h5 -o s.png")
    assert "is not a model" in refusal("plot x.h5 -o s.png")
