import dask.array as da
import nibabel as nib
import numpy as np
import pytest

import napari_hosvd as nh
from napari_hosvd.io.settings_file import read_settings
from napari_hosvd.plugin.writer import write_image

AFFINE = np.array([[0, 0, -2, 5], [1.5, 0, 0, 7], [0, 1, 0, -9], [0, 0, 0, 1]])


@pytest.fixture
def path(tmp_path, noisy):
    path = tmp_path / "it's a scan.nii.gz"
    nib.save(nib.Nifti1Image(noisy, AFFINE), path)
    return path


@pytest.fixture
def state(model, path):
    state = nh.session(model)
    state.open(path)
    state.wait()
    return state


def is_reproduced(state, **namespace):
    expected = state.wait()
    exec(state.script(), namespace)
    return np.allclose(namespace["result"].data, expected.data, atol=0.02)


@pytest.mark.parametrize(
    "settings",
    [{}, {"ranks": (3, 4, 5)}, {"compression": 20}, {"method": "patch", "strength": 0.8}],
)
def test_script_reproduces_steps_without_viewer(state, settings):
    state.smooth(wavelet="db2")
    state.wait()
    state.add_noise(level=np.float64(0.2), model="rician", seed=3, variation=2.0)
    state.wait()
    state.run(**settings)
    assert is_reproduced(state)


def test_script_reads_edited_layers_from_viewer(model, state):
    state.source.data = state.data * 3
    state.source.name = "'] or 1 / 0\n#"
    state.mask = model.add_labels((state.data > 0).astype(int))
    state.noise_map = model.add_image(np.full(state.shape, 60.0))
    state.run(method="patch")
    assert is_reproduced(state, viewer=model)


def test_script_detects_voxels_edited_in_place(model, state):
    state.data[3:9] = 0
    state.run(ranks=(4, 4, 4))
    assert is_reproduced(state, viewer=model)


def test_script_ignores_overwritten_file(model, state, path):
    state.ranks = (2, 2, 2)
    state.wait()
    state.save(path)
    state.ranks = (9, 9, 9)
    assert is_reproduced(state, viewer=model)


@pytest.mark.parametrize("name", ["out.nii.gz", "out.tucker"])
def test_save_writes_geometry_and_provenance(state, tmp_path, name):
    state.ranks = (3, 4, 5)
    result = state.wait()
    state.save(tmp_path / name)
    state.wait()
    saved = nh.load(tmp_path / name)
    np.testing.assert_allclose(saved.affine, AFFINE, atol=1e-5)
    np.testing.assert_allclose(saved.data, result.data, atol=0.01)
    assert saved.provenance["ranks"] == [3, 4, 5]


def test_write_image_rejects_preview(model, noisy, tmp_path):
    model.add_image(da.from_array(noisy, 12), name="big")
    state = nh.session(model)
    state.run(method="patch", sigma=20.0)
    state.wait()
    layer = model.layers["Denoised preview big"]
    with pytest.raises(nh.HosvdError, match="only one slab"):
        write_image(str(tmp_path / "a.nii"), *layer.as_layer_data_tuple()[:2])
    state.auto()
    state.wait()
    assert layer.name == "Denoised big"
    assert write_image(str(tmp_path / "a.nii"), *layer.as_layer_data_tuple()[:2])


def test_write_image_rejects_stale_tucker_form(model, state, tmp_path):
    state.ranks = (3, 4, 5)
    state.wait()
    layer, path = model.layers[1], str(tmp_path / "a.tucker")
    assert write_image(path, *layer.as_layer_data_tuple()[:2])
    layer.data = layer.data * 2
    with pytest.raises(nh.HosvdError, match="Tucker form"):
        write_image(path, *layer.as_layer_data_tuple()[:2])


def test_save_settings_round_trips(state, tmp_path):
    state.update(method="patch", strength=1.2, noise="rician")
    state.save_settings(tmp_path / "settings.json")
    assert nh.Settings.from_dict(read_settings(tmp_path / "settings.json")) == state.settings


def test_export_requires_result(state):
    for export in (state.keep, state.script, lambda: state.save("out.nii")):
        with pytest.raises(nh.InputError, match="denoise first"):
            export()
