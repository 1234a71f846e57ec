import dask.array as da
import nibabel as nib
import numpy as np
import pytest
from napari.layers import Layer
from scipy import ndimage

import napari_hosvd as nh
from napari_hosvd.model.sections import extract_section
from napari_hosvd.planes import PLANES
from napari_hosvd.plugin.layers.conversion import convert_layer_to_volume, create_layer_data

# In RAS millimetres, far from the centre of either scan.
MARKER = np.array([30.0, -24.0, 18.0])

pytestmark = pytest.mark.filterwarnings("error:Non-orthogonal")


def write_scan(path, angles, spacing, center=(0, 0, 0)):
    """Write a Gaussian at MARKER on a tilted grid with a field of view of 120 mm."""
    shape = (120 / np.array(spacing)).astype(int)
    matrix = nib.eulerangles.euler2mat(*np.radians(angles)) * spacing
    affine = nib.affines.from_matvec(matrix, center - matrix @ (shape - 1) / 2)
    points = nib.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))
    voxels = np.exp(-((points - MARKER) ** 2).sum(-1) / 100).astype(np.float32)
    nib.Nifti1Image(voxels, affine).to_filename(path)
    return nh.load(path)


@pytest.fixture
def volumes(tmp_path):
    return [
        write_scan(tmp_path / "a.nii", (5, 0, 0), (2, 2, 2)),
        write_scan(tmp_path / "b.nii", (-10, 15, 20), (1.5, 2, 3), (5, -8, 3)),
    ]


def add_volumes(viewer, volumes):
    state = nh.session(viewer)
    return state, [viewer.add_layer(Layer.create(*create_layer_data(v))) for v in volumes]


def get_marker_point(layer):
    return np.array(layer.data_to_world(ndimage.center_of_mass(layer.data)))


@pytest.mark.parametrize("source_index", [0, 1])
def test_register_layer_aligns_scans_without_resampling(model, volumes, source_index):
    state, layers = add_volumes(model, volumes)
    state.source = layers[1 - source_index]
    state.source = layers[source_index]
    np.testing.assert_allclose(*map(get_marker_point, layers), atol=0.05)
    np.testing.assert_array_equal(state.source.affine.affine_matrix, np.eye(4))
    for layer, volume in zip(layers, volumes, strict=True):
        assert layer.data is volume.data
        np.testing.assert_allclose(convert_layer_to_volume(layer).affine, volume.affine, atol=1e-4)


def test_register_layer_moves_painted_labels_with_their_scan(model, volumes):
    state, (first, second) = add_volumes(model, volumes)
    labels = model.add_labels(first.data > 0.5, scale=first.scale, translate=first.translate)
    state.source = second
    np.testing.assert_allclose(get_marker_point(labels), get_marker_point(second), atol=0.5)
    model.dims.point = get_marker_point(second)
    assert labels.get_value(model.dims.point, world=True) == 1
    labels.paint(labels.world_to_data(model.dims.point), 7)
    assert labels.get_value(model.dims.point, world=True) == 7
    np.testing.assert_allclose(convert_layer_to_volume(labels).affine, volumes[0].affine, atol=1e-4)


def test_oblique_slicing_draws_marker_at_same_pixel(make_napari_viewer, volumes):
    viewer = make_napari_viewer(show=True)
    state, layers = add_volumes(viewer, volumes)
    for plane in PLANES:
        state.show_plane(plane)
        viewer.dims.point = get_marker_point(layers[0])
        centers = []
        for layer in layers:
            for other in layers:
                other.visible, other.colormap = other is layer, "red"
            screenshot = viewer.screenshot(flash=False).astype(int)
            centers.append(
                ndimage.center_of_mass(np.clip(screenshot[..., 0] - screenshot[..., 1], 0, None))
            )
            assert layer.get_value(viewer.dims.point, world=True) > 0.9
        distance = np.linalg.norm(np.subtract(*centers)) / viewer.scene.camera.zoom
        assert distance < 0.5


@pytest.mark.parametrize("displayed_axes", [(2, 3), (3, 1), (1, 2)])
@pytest.mark.parametrize("convert", [np.asarray, da.from_array])
def test_extract_section_returns_voxels_nearest_to_plane(displayed_axes, convert):
    shape, point = (2, 9, 10, 11), (1, 7, 9, 11)
    data = np.arange(1, np.prod(shape) + 1).reshape(shape)
    transform = np.eye(5)
    transform[1:4, 1:4] = nib.eulerangles.euler2mat(0.3, -0.4, 0.2) * 2
    section, _ = extract_section(convert(data), transform, point, displayed_axes)
    (normal_axis,) = {1, 2, 3} - set(displayed_axes)
    indices = np.array(np.unravel_index(section[section > 0] - 1, shape))
    distances = transform[normal_axis, :4] @ indices - point[normal_axis]
    assert indices.shape[1] > section.size / 2
    assert np.abs(distances).max() <= transform[normal_axis, normal_axis] / 2
    assert set(indices[0]) == {1}
    np.testing.assert_array_equal(indices[list(displayed_axes)], np.nonzero(section))


def test_get_position_matches_nibabel(model, tmp_path):
    affine = np.array([[0, 0.3, 2.0, -9], [-1, 0, 0, 8], [0, 3, -0.2, -7], [0, 0, 0, 1]])
    voxels = np.random.default_rng(0).random((8, 9, 10, 3))
    nib.Nifti1Image(voxels, affine).to_filename(tmp_path / "dwi.nii")
    (tmp_path / "dwi.bval").write_text("0 1000 2000")
    state, (layer,) = add_volumes(model, [nh.load(tmp_path / "dwi.nii")])
    assert state.b_value == 0
    model.dims.current_step = (2, 1, 0, 0)
    model.cursor.position = layer.data_to_world((2, 1, 5, 7))
    position = state.get_position()
    assert voxels[position.file_index] == layer.data[2, 1, 5, 7]
    np.testing.assert_allclose(
        position.ras, (affine @ (*position.file_index[:3], 1))[:3], atol=1e-5
    )
    assert str(position) == "Voxel 2, 1, 7, 2\nR 5.3, A 6.0, I 5.4 mm"
    assert state.b_value == 2000
    assert state.get_position((0, 1e3, 0, 0)) is None
