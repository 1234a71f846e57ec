import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from napari_hosvd.reporting.figures import (
    Tile,
    compute_contrast_limits,
    render_slice_grid,
    save_png,
)
from napari_hosvd.reporting.tables import format_aligned_text, write_csv


def find_pixels(figure, color):
    return np.argwhere((np.asarray(figure) == color).all(axis=-1))


def test_write_csv_escapes_formulas_only(tmp_path):
    names = ["=1+1", " @SUM(A1)", "-x", Path("+y"), 'é, "quoted"\nline']
    write_csv(tmp_path / "t.csv", [*({"name": name, "n": -1.5} for name in names), {"extra": 1}])
    with (tmp_path / "t.csv").open(newline="", encoding="utf-8") as file:
        *rows, last = csv.DictReader(file)
    assert [row["name"] for row in rows] == ["'=1+1", "' @SUM(A1)", "'-x", "'+y", names[-1]]
    assert {row["n"] for row in rows} == {"-1.5"}
    assert last == {"name": "", "n": "", "extra": "1"}


def test_format_aligned_text_aligns_columns():
    assert format_aligned_text([["a", "bbb", ""], ["cc", "d", "e"]]) == " a  bbb\ncc    d  e"


def test_render_slice_grid_flips_and_scales_upright_tile():
    image = np.zeros((10, 40))
    image[-1, -1] = 1  # superior and anterior
    figure = render_slice_grid([[Tile(image, spacing=(4, 0.5), upright=True)]], tile_size=80)
    white, black = find_pixels(figure, 255), find_pixels(figure, 0)
    assert tuple(np.ptp(black, axis=0) + 1) == (80, 40)
    assert tuple(white.min(axis=0)) == tuple(black.min(axis=0))


def test_render_slice_grid_colors_diverging_tile():
    figure = render_slice_grid(
        [[Tile(np.array([[-2.0, np.nan, 2.0]]), diverging=True)]], tile_size=90
    )
    blue, middle, red = (figure.getpixel((x, figure.height // 2)) for x in (20, 50, 80))
    assert blue[2] > blue[0]
    assert red[0] > red[2]
    assert min(middle) > 240


@pytest.mark.parametrize("value", [0, 7, np.nan, np.inf, 1e30, 1j])
def test_render_slice_grid_handles_constant_tile(value):
    image = np.full((4, 4), value)
    low, high = compute_contrast_limits(image)
    assert low < high
    assert render_slice_grid([[Tile(image), None], []], tile_size=20).width > 40


def test_render_slice_grid_elides_long_caption():
    tile = Tile(np.zeros((4, 4)), "W" * 5000)
    pixels = np.asarray(render_slice_grid([[tile, None]], tile_size=100))
    assert pixels[:, :110].max() > 200 > pixels[:, 110:].max()


def test_save_png_stores_provenance(tmp_path):
    figure = render_slice_grid(
        [[Tile(np.eye(3))]], title="λ", column_labels=["a"], row_labels=["b"]
    )
    save_png(tmp_path / "f.png", figure, provenance={"method": "σ"})
    with Image.open(tmp_path / "f.png") as saved:
        assert json.loads(saved.text["provenance"]) == {"method": "σ"}
        assert saved.size == figure.size
