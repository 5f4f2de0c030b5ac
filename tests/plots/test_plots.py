import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fields import cells, cube, field
from jobs import cli, refusal
from matplotlib.image import imread
from matrices import blobs, decaying, write

import mpipca
from mpipca import fit_kmeans, fit_pca
from mpipca.plots import files, models, scores, style
from mpipca.plots.colouring import PALETTE
from mpipca.storage.workspace import Workspace


def draw_scores(path, color_by=None):
    files.draw_scores(path, None, color_by, None, Workspace(".", 2**28), "s.png")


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


def test_the_msd_of_a_figure_is_weighted(drawn):
    rows, weights = decaying(90, 3), np.arange(1.0, 91)
    model = fit_kmeans(rows, 2, sample_weight=weights)
    models.draw(model, None, "m.png")
    squares = np.square(rows - model.cluster_centers[model.transform(rows)]).sum(axis=1)
    assert any(f"msd {np.average(squares, weights=weights):,.6g}" in axes.get_title() for axes in drawn)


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
    draw_scores("s.h5")
    assert drawn[0].images[0].get_array().sum() == 12_000
    fit_kmeans("s.h5", 3, output="c.h5")
    cli("transform c.h5 s.h5 -o a.h5")
    cli("plot s.h5 --assignments a.h5 -o s.png")
    pixels = imread("s.png")[:, :900, :3].reshape(-1, 3)
    assert all((np.abs(pixels - colour).max(axis=1) < 0.2).sum() > 20 for colour in PALETTE[:3])
    cli("transform c.h5 s.h5 --row-range 0:9 -o few.h5")
    assert "differ in their rows" in refusal("plot s.h5 --assignments few.h5 -o s.png")
    assert "is not a model" in refusal("plot x.h5 -o s.png")


def maps_among(drawn):
    return {axes.get_title(): axes.collections[0] for axes in drawn if axes.get_ylabel() == "latitude"}


def test_patterns_are_in_the_fields_units_and_join_across_the_seam(drawn):
    region = field().isel(lon=[6, 7, 0, 1])
    model = fit_pca(field(), 1, select="lon=-90:45", feature_weights="coslat", standardize=True)
    models.draw(model, None, "m.png")
    score = model.transform(field())[:, 0]
    regression = np.tensordot(score / score.std(ddof=1), region - region.mean("time"), 1) / 47
    [mesh] = maps_among(drawn).values()
    np.testing.assert_allclose(mesh.get_array(), regression, atol=1e-9)
    assert mesh.get_coordinates()[0, :, 0].tolist() == [-112.5, -67.5, -22.5, 22.5, 67.5]
    assert mesh.colorbar.ax.get_ylabel() == "sst (K)"
    [[(_, low), (_, high)]] = drawn[0].collections[0].get_segments()
    assert high - low == pytest.approx(2 * model.explained_variance[0] * np.sqrt(2 / 48))


def test_every_variable_and_level_is_shown_or_named(drawn):
    levels = xr.concat([field("t", seed) for seed in range(4)], pd.Index([200, 300, 500, 850], name="level"))
    models.draw(fit_pca(xr.Dataset({"t": levels.transpose("time", ...), "sst": field()}), 1), None, "m.png")
    shown = [title.partition("\n")[2] for title in maps_among(drawn)]
    assert shown == ["t, level 200", "t, level 300", "t, level 500", "sst"]
    assert drawn[-1].figure.get_suptitle().endswith("Not shown: t, level 850")


def test_centres_are_departures_from_the_mean_and_noise_is_left_out(drawn):
    model = fit_kmeans(field(), 2)
    models.draw(model, None, "m.png")
    departure = model.cluster_centers[model.cluster_sizes.argmax()].reshape(7, 8) - field().mean("time")
    np.testing.assert_allclose(next(iter(maps_among(drawn).values())).get_array(), departure, atol=1e-9)
    drawn.clear()
    models.draw(fit_kmeans(np.random.default_rng(0).normal(size=(900, 64)), 200, tol=0.1), None, "m.png")
    assert [axes.get_ylabel() for axes in drawn] == ["rows"]


@pytest.mark.parametrize("output", ["s.h5", "s.nc"])
def test_scores_with_times_are_drawn_against_them(drawn, output):
    field().to_netcdf("f.nc")
    model = fit_pca("f.nc", 2, output="m.h5")
    cli("transform m.h5 f.nc -o", output)
    draw_scores(output)
    np.testing.assert_array_equal(drawn[1].lines[1].get_xdata(), field().time)
    np.testing.assert_allclose(drawn[1].lines[1].get_ydata(), model.transform(field())[:, 1], atol=1e-9)


def test_scores_take_their_colours_from_a_label_of_their_input(drawn):
    cells().write_h5ad("c.h5ad")
    fit_pca("c.h5ad", 2, output="m.h5")
    cli("transform m.h5 c.h5ad -o s.h5")
    draw_scores("s.h5", "obs/kind")
    np.testing.assert_allclose(drawn[0].collections[0].get_facecolor()[:, :3], PALETTE[cells().obs.kind])
    assert "obs/batch" in refusal("plot s.h5 --color-by obs/nothing -o s.png")


def test_scores_and_clusters_of_a_cube_are_maps(drawn):
    scene, workspace = cube(), Workspace(".", 2**28)
    model = fit_pca(scene, 3, sample_axis="y,x", select="band=:900,1400:")
    scores = mpipca.transform(model, scene)
    kmeans = fit_kmeans(scores, 3)
    for suffix in "h5", "nc":
        mpipca.transform(model, scene, f"scores.{suffix}")
        mpipca.transform(kmeans, scores, f"clusters.{suffix}")
        drawn.clear()
        files.draw_scores(f"scores.{suffix}", None, None, None, workspace, "s.png", [0, 2])
        files.draw_clusters(f"clusters.{suffix}", workspace, "c.png")
        first, third, clusters = (axes for axes in drawn if axes.get_xlabel() == "x (m)")
        np.testing.assert_allclose(third.collections[0].get_array(), scores[..., 2])
        np.testing.assert_array_equal(clusters.collections[0].get_array(), mpipca.transform(kmeans, scores))
        assert first.get_title() == f"PC1 ({model.explained_variance_ratio[0]:.1%})"
    drawn.clear()
    models.draw(model, None, "m.png", [1])
    (curve,) = (axes.lines[0] for axes in drawn if axes.get_xlabel() == "band (nm)")
    is_drawn = np.isfinite(curve.get_ydata())
    np.testing.assert_array_equal(
        curve.get_xdata()[is_drawn], scene.band[(scene.band <= 900) | (scene.band >= 1400)]
    )
    np.testing.assert_array_equal(curve.get_ydata()[is_drawn], model.components[1])
    assert (~is_drawn).sum() == 1


def test_regimes_are_maps(drawn):
    model = fit_pca(field(), 3, center_by="time.month")
    regimes = fit_kmeans(mpipca.transform(model, field()), 2)
    mpipca.inverse(model, regimes, "regimes.nc")
    files.draw_reconstruction("regimes.nc", None, Workspace(".", 2**28), "r.png")
    shown = {axes.get_title(): axes.collections[0].get_array() for axes in drawn if axes.get_title()}
    np.testing.assert_allclose(
        shown["cluster 1"].ravel(), regimes.cluster_centers[1] @ model.components, atol=1e-9
    )


def test_no_line_crosses_a_gap_in_time(drawn):
    mpipca.transform(fit_pca(field(), 1), field(), "scores.nc", select="time.month=12,1,2")
    draw_scores("scores.nc")
    line = drawn[0].lines[1]
    is_joined = np.isfinite(np.diff(line.get_ydata()))
    assert np.diff(line.get_xdata())[is_joined].max() == np.timedelta64(31, "D") and is_joined.sum() == 7


@pytest.mark.parametrize("suffix", ["h5", "h5ad", "parquet"])
@pytest.mark.quick_cases(1)
def test_a_scatter_plots_axes_have_their_shares(suffix):
    model = fit_pca(decaying(90, 5), 3)
    mpipca.transform(model, decaying(90, 5), f"scores.{suffix}")
    cli(f"plot scores.{suffix} --components 3,1 -o s.svg")
    titles = re.findall(r"<!-- (PC.*) -->", Path("s.svg").read_text())
    assert titles == [f"PC{one + 1} ({model.explained_variance_ratio[one]:.1%})" for one in (2, 0)]
    assert "holds 3 components" in refusal(f"plot scores.{suffix} --components 1,4 -o s.svg")
