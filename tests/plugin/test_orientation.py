import itertools

import nibabel as nib
import numpy as np
import pytest
from napari.components import ViewerModel

from napari_hosvd.planes import PLANES
from napari_hosvd.plugin.reader import read_layers
from napari_hosvd.plugin.view import orientation

# The edges at which a right, anterior and superior cube must appear.
EXPECTED_LABELS = {
    ("radiological", "axial"): {"up": "A", "left": "R"},
    ("radiological", "coronal"): {"up": "S", "left": "R"},
    ("radiological", "sagittal"): {"up": "S", "left": "A"},
    ("neurological", "axial"): {"up": "A", "right": "R"},
    ("neurological", "coronal"): {"up": "S", "right": "R"},
    ("neurological", "sagittal"): {"up": "S", "right": "A"},
}


def add_scan(viewer, directory, shape=(20, 20, 20), codes="PIL"):
    voxels = np.random.default_rng(0).random(shape, np.float32) / 100
    voxels[-6:, -6:, -6:] = 1
    reorientation = nib.orientations.ornt_transform(
        *map(nib.orientations.axcodes2ornt, ("RAS", codes))
    )
    nib.Nifti1Image(voxels, np.eye(4)).as_reoriented(reorientation).to_filename(
        directory / "cube.nii"
    )
    ((data, kwargs, _),) = read_layers(str(directory / "cube.nii"))
    return viewer.add_image(data, colormap="red", **kwargs)


def get_visible_labels(viewer):
    return {
        name.removeprefix("hosvd_side_"): overlay.text
        for name, overlay in viewer.canvas.overlays.items()
        if name.startswith("hosvd_side_") and overlay.visible
    }


def test_show_upright_matches_screenshot(make_napari_viewer, tmp_path):
    viewer = make_napari_viewer(show=True)
    add_scan(viewer, tmp_path)
    assert get_visible_labels(viewer) == {"up": "A", "down": "P", "left": "R", "right": "L"}
    for convention, plane in itertools.product(orientation.CONVENTIONS, PLANES):
        orientation.show_upright(viewer, convention)
        orientation.show_plane(viewer, plane)
        viewer.dims.point = (17, 17, 17)
        viewer.reset_view()
        screenshot = viewer.screenshot(flash=False).astype(int)
        row, column = np.argwhere(screenshot[..., 0] - screenshot[..., 1] > 200).mean(axis=0)
        edges = {
            "up" if row < screenshot.shape[0] / 2 else "down",
            "left" if column < screenshot.shape[1] / 2 else "right",
        }
        assert {edge: get_visible_labels(viewer)[edge] for edge in edges} == EXPECTED_LABELS[
            convention, plane
        ]


@pytest.fixture
def viewer():
    model = ViewerModel()
    orientation.watch_for_scans(model)
    return model


def test_get_side_labels_follows_view(viewer, tmp_path):
    layer = add_scan(viewer, tmp_path)
    viewer.dims.transpose()
    assert get_visible_labels(viewer) == {"up": "R", "down": "L", "left": "A", "right": "P"}
    viewer.scene.camera.orientation2d = ("down", "left")
    assert get_visible_labels(viewer)["up"] == "L"
    for owner, name, invalid_value in [
        (viewer.dims, "ndisplay", 3),
        (layer, "visible", False),
        (layer, "scale", (1, 1, -1)),
    ]:
        previous = getattr(owner, name)
        setattr(owner, name, invalid_value)
        assert not get_visible_labels(viewer)
        setattr(owner, name, previous)
        assert get_visible_labels(viewer)


def test_watch_for_scans_restores_orientation_and_keeps_convention(viewer, tmp_path):
    previous = viewer.scene.camera.orientation2d
    add_scan(viewer, tmp_path)
    orientation.show_upright(viewer, "neurological")
    viewer.layers.clear()
    viewer.add_image(np.zeros((5, 5, 5)))
    assert (viewer.scene.camera.orientation2d, get_visible_labels(viewer)) == (previous, {})
    add_scan(viewer, tmp_path)
    assert get_visible_labels(viewer)["right"] == "R"


@pytest.mark.parametrize("shape", [(1, 20, 20), (6, 20, 20), (1, 20, 20, 5)])
def test_watch_for_scans_shows_thin_stack_in_own_plane(viewer, tmp_path, shape):
    add_scan(viewer, tmp_path, shape)
    assert get_visible_labels(viewer) == {"up": "S", "down": "I", "left": "A", "right": "P"}
