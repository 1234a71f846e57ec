from xml.etree import ElementTree

import dask.array as da
import nibabel as nib
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import napari_hosvd as nh


@pytest.fixture
def state(model, noisy, tmp_path):
    nib.Nifti1Image(noisy, np.diag([-4.0, 2, 3, 1])).to_filename(tmp_path / "$a$ <b>.nii")
    state = nh.session(model)
    state.open(tmp_path / "$a$ <b>.nii")
    state.wait()
    return state


def export_figure(state, path, **options):
    state.export_figure(path, **options)
    state.wait()
    return path


def test_export_figure_writes_titles_letters_and_bars(state, tmp_path):
    state.ranks = (3, 4, 5)
    state.wait()
    root = ElementTree.parse(export_figure(state, tmp_path / "a.svg"))
    texts = {element.text for element in root.iterfind(".//{*}text")}
    assert {"Input: $a$ <b>", "Denoised", "Residual", *"APRL"} <= texts
    assert {"20 mm", "Intensity", "Residual (input − result)"} <= texts
    assert any(text.startswith("$a$ <b>, axial slice") for text in texts)
    assert Image.open(export_figure(state, tmp_path / "a.png")).width >= 2000
    assert export_figure(state, tmp_path / "a.PDF", width=400).read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("convention", ["radiological", "neurological"])
def test_export_figure_draws_labels_on_correct_side(state, tmp_path, convention):
    state.convention = convention
    labels = state.add_roi_layer()
    labels.colormap, labels.opacity = {None: "transparent", 1: "#00ff00"}, 1
    # Anterior and right: a quarter of each axis.
    labels.data[:, -7:, -6:] = 1
    pixels = np.array(Image.open(export_figure(state, tmp_path / "a.png", width=800)))[..., :3]
    ((rows, columns),) = ndimage.find_objects((pixels == (0, 255, 0)).all(-1).view(np.uint8))
    assert rows.stop < len(pixels) / 2
    assert (columns.stop < 400) == (convention == "radiological")
    aspect_ratio = (rows.stop - rows.start) / (columns.stop - columns.start)
    assert aspect_ratio == pytest.approx(7 * 2 / (6 * 4), rel=0.03)


@pytest.mark.parametrize("kind", ["2d", "rgb", "series", "multiscale"])
def test_export_figure_accepts_any_image_layer(model, noisy, tmp_path, kind):
    data = {
        "2d": noisy[0],
        "rgb": np.stack([noisy] * 3, -1),
        "series": np.stack([noisy] * 2),
        "multiscale": [da.from_array(noisy), da.from_array(noisy[::2, ::2, ::2])],
    }[kind]
    model.add_image(data, rgb=kind == "rgb")
    pixels = np.array(Image.open(export_figure(nh.session(model), tmp_path / "a.png", width=400)))
    assert len(np.unique(pixels[100:250, 150:250])) > 30


def test_export_figure_rejects_invalid_options(state, tmp_path):
    with pytest.raises(nh.InputError, match=r"must end in \.png"):
        state.export_figure(tmp_path / "a.jpg")
    with pytest.raises(nh.InputError, match="width"):
        export_figure(state, tmp_path / "a.png", width=10**6)
    state.viewer.dims.ndisplay = 3
    with pytest.raises(nh.InputError, match="2D view"):
        state.export_figure(tmp_path / "a.png")
    assert not list(tmp_path.glob("a.*"))
