"""Tests of the layers that a session creates and updates."""

import gc
import threading
import weakref

import dask.array as da
import numpy as np
import pytest
import zarr
from napari.layers._source import layer_source

import napari_hosvd as nh
from napari_hosvd.core.denoiser import Denoiser
from napari_hosvd.plugin.layers.conversion import get_layer_voxels


@pytest.fixture
def state(model, noisy):
    model.add_image(noisy, name="scan", scale=(2, 1, 1), translate=(5, 0, 0), units="mm")
    return nh.session(model)


@pytest.fixture
def resume_event(monkeypatch):
    """Return an event that every denoising run waits for."""
    resume_event, run = threading.Event(), Denoiser.run

    def run_and_wait(self, *args, **kwargs):
        result = run(self, *args, **kwargs)
        resume_event.wait(10)
        return result

    monkeypatch.setattr(Denoiser, "run", run_and_wait)
    yield resume_event
    resume_event.set()


def get_layer_names(model):
    return [layer.name for layer in model.layers]


def test_result_layers_update_in_place_after_rename(model, state, noisy):
    state.ranks = (3, 3, 3)
    state.wait()
    _, denoised, residual = layers = list(model.layers)
    assert get_layer_names(model) == ["scan", "Denoised scan", "Residual scan"]
    assert model.layers.selection.active is denoised
    denoised.name, layers[0].name = "mine", "other"
    state.ranks = (5, 6, 7)
    state.wait()
    assert list(model.layers) == layers
    np.testing.assert_allclose(denoised.data, nh.denoise(noisy, ranks=(5, 6, 7)).data, atol=1e-2)
    np.testing.assert_allclose(residual.data, noisy - denoised.data, atol=1e-4)
    assert sum(residual.contrast_limits) == 0
    for layer in (denoised, residual):
        np.testing.assert_array_equal(layer.extent.world, layers[0].extent.world)
        assert layer.units == layers[0].units
        assert layer.metadata["provenance"]["ranks"] == [5, 6, 7]


def test_keep_is_unaffected_by_later_runs(state):
    state.ranks = (3, 4, 5)
    expected = state.wait().data.copy()
    kept = state.keep()
    state.ranks = (9, 9, 9)
    state.wait()
    assert kept.name == "Ranks 3×4×5 scan"
    assert kept.metadata["tucker"].core.shape == (3, 4, 5)
    np.testing.assert_array_equal(kept.data, expected)


def test_removing_source_discards_running_job(model, noisy, resume_event):
    array = weakref.ref(model.add_image(noisy.copy()).data)
    state = nh.session(model)
    state.ranks = (3, 3, 3)
    model.layers.clear()
    resume_event.set()
    assert state.wait() is None
    gc.collect()
    assert (get_layer_names(model), array()) == ([], None)


@pytest.mark.parametrize("crop", [0, 4])
def test_replacing_data_discards_running_job(model, state, noisy, resume_event, crop):
    state.ranks = (3, 3, 3)
    model.layers[0].data = new = noisy[crop:] * 2
    resume_event.set()
    state.wait()
    _, denoised, residual = model.layers
    np.testing.assert_allclose(denoised.data + residual.data, new, atol=1e-3)


def test_removed_result_layer_is_recreated(model, state):
    state.auto()
    state.wait()
    model.layers.remove("Denoised scan")
    state.ranks = (2, 2, 2)
    assert state.wait().data is model.layers["Denoised scan"].data


def test_result_used_as_source_is_not_overwritten(model, state):
    state.ranks = (8, 8, 8)
    first = state.wait().data
    state.source = model.layers["Denoised scan"]
    state.ranks = (2, 2, 2)
    state.wait()
    assert model.layers["Denoised scan"].data is first


def test_add_noise_starts_from_clean_scan(model, state, noisy):
    for level in (0.1, 0.3):
        state.add_noise(level=level, seed=4)
        state.wait()
    assert state.reference is model.layers["scan"]
    np.testing.assert_array_equal(state.data, nh.add_noise(noisy, level=0.3, seed=4))
    state.auto()
    state.wait()
    record = model.layers["Denoised scan"].metadata["provenance"]
    assert (record["seed"], record["version"]) == (4, nh.__version__)
    assert record["input"]["sigma"] == pytest.approx(0.3 * np.sqrt(np.mean(noisy**2)), rel=1e-3)


def test_add_noise_map_layer_is_usable_as_input(model, state, noisy):
    state.add_noise_map()
    state.wait()
    layer = model.layers["Noise map scan"]
    assert layer.data.mean() == pytest.approx(20, rel=0.1)
    layer.data = np.full(noisy.shape, 55, np.float32)
    state.noise_map = layer
    state.auto()
    assert state.wait().sigma == pytest.approx(55, rel=0.01)


def test_patch_preview_covers_displayed_slab(model):
    data = np.random.default_rng(0).normal(0, 1, (40, 16, 16)).astype(np.float32)
    model.add_image(data, scale=(2, 1, 1))
    model.dims.set_point(0, 60)
    state, responses = nh.session(model), []
    state.result_changed.connect(lambda: responses.append(state.response))
    state.run(method="patch", sigma=1.0)
    result = state.wait()
    preview = responses[0].shown
    assert responses[0].result is None
    assert list(np.flatnonzero(preview.residual.any(axis=(1, 2)))) == list(range(27, 34))
    assert np.std(preview.data[30] - result.data[30]) < 0.2 * result.residual[30].std()
    assert model.layers[1].data is result.data
    assert "preview" not in model.layers[1].metadata["provenance"]


@pytest.mark.parametrize("method", ["one-step", "patch"])
@pytest.mark.parametrize("kind", ["dask", "zarr", "multiscale"])
def test_lazy_layer_gives_lazy_result(model, noisy, kind, method, tmp_path):
    lazy = zarr.array(noisy, chunks=(8, 28, 20)) if kind == "zarr" else da.from_array(noisy, 12)
    model.add_image([lazy, lazy[::2, ::2, ::2]] if kind == "multiscale" else lazy)
    state = nh.session(model)
    state.run(method=method, sigma=20.0)
    result = state.wait()
    for layer in model.layers[1:]:
        assert isinstance(get_layer_voxels(layer), da.Array)
        assert layer.multiscale == (kind == "multiscale")
    assert np.asarray(get_layer_voxels(model.layers[2])[11]).std() > 10
    state.save(tmp_path / "out.zarr")
    state.wait()
    np.testing.assert_allclose(nh.load(tmp_path / "out.zarr").data, result.data, atol=1e-3)
    with pytest.raises(nh.InputError, match="chunks"):
        state.add_noise()


@pytest.mark.parametrize("method", ["one-step", "patch"])
def test_coarse_levels_read_no_fine_chunk(model, noisy, method):
    reads = []
    fine = da.from_array(noisy, 12).map_blocks(lambda x: reads.append(1) or x, meta=noisy[:0])
    model.add_image([fine, da.coarsen(np.mean, da.asarray(noisy), dict.fromkeys(range(3), 2))])
    state = nh.session(model)
    state.run(method=method, sigma=20.0)
    state.wait()
    reads.clear()
    denoised, residual = (np.asarray(layer.data[1]) for layer in model.layers[1:])
    assert not reads
    np.testing.assert_allclose(denoised + residual, model.layers[0].data[1], atol=1e-3)
    finest = np.asarray(model.layers[1].data[0])
    if method == "patch":
        np.testing.assert_allclose(denoised[5], finest[10, ::2, ::2])
    else:
        averaged = finest.reshape(12, 2, 14, 2, 10, 2).mean(axis=(1, 3, 5))
        np.testing.assert_allclose(denoised, averaged, atol=1e-2)


@pytest.mark.parametrize(
    ("shape", "dtype", "rgb"),
    [((30, 20), "f8", False), ((3, 9, 8, 4), ">u2", False), ((20, 30, 3), "u1", True)],
)
@pytest.mark.parametrize("method", ["one-step", "patch"])
def test_run_accepts_any_image_layer(model, shape, dtype, rgb, method):
    data = np.random.default_rng(0).uniform(0, 200, shape).astype(dtype)
    model.add_image(data, rgb=rgb)
    state = nh.session(model)
    state.run(method=method)
    state.wait()
    _, denoised, residual = model.layers
    assert denoised.ndim == model.layers[0].ndim
    np.testing.assert_allclose(denoised.data + residual.data, data, atol=1e-3)


def test_complex_scan_is_denoised_as_complex(model, noisy, tmp_path):
    data = noisy + 1j * noisy[::-1]
    state = nh.session(model)
    state.open(nh.save(tmp_path / "complex.nii", data))
    state.wait()
    state.ranks = (4, 4, 4)
    state.wait()
    expected = nh.denoise(data, ranks=(4, 4, 4)).data
    np.testing.assert_allclose(get_layer_voxels(model.layers[1]), expected, atol=0.05)


def test_opened_file_becomes_source_unless_it_fits_result(model, state, noisy):
    def open_layer(data, **transform):
        with layer_source(path="scan.tif"):
            return model.add_image(data, units="mm", **transform)

    distant_layer = open_layer(noisy[:9], translate=(500, 0, 0))
    assert state.source is distant_layer
    assert 500 <= model.dims.point[0] <= 508
    state.auto()
    state.wait()
    open_layer(noisy[9:18])
    assert state.source is distant_layer
    assert open_layer(noisy) is state.source


def test_set_input_rejects_wrong_layer_type(model, state, noisy):
    with pytest.raises(nh.InputError, match="source must be an image layer, not ndarray"):
        state.source = noisy
    with pytest.raises(nh.InputError, match="is a label image"):
        state.source = model.add_labels(np.zeros(noisy.shape, int))
    with pytest.raises(nh.InputError, match="mask must be a labels layer, not Image"):
        state.mask = model.add_image(noisy)


def test_preparation_steps_reuse_result_layers(model, state):
    for step in (state.auto, state.smooth, state.add_noise, state.add_noise):
        step()
        state.wait()
        state.auto()
        result = state.wait()
    assert get_layer_names(model) == [
        "scan",
        "Smoothed scan",
        "Noisy scan",
        "Denoised scan",
        "Residual scan",
    ]
    assert model.layers["Denoised scan"].data is result.data


@pytest.fixture
def dragged_state(state, monkeypatch):
    """Return a session whose layers hold deferred arrays at ranks (3, 9, 5)."""
    monkeypatch.setattr("napari_hosvd.model.state.MIN_DEFERRED_VOXEL_COUNT", 0)
    state.ranks = (3, 4, 5)
    state.wait()
    state.set_rank(1, 9)
    state.jobs.wait()
    state.scoring.cancel()
    assert state.response.is_deferred
    return state


@pytest.mark.parametrize("reader", ["slice", "data", "keep", "save", "source", "release"])
def test_deferred_layer_gives_complete_result(model, dragged_state, noisy, tmp_path, reader):
    state, layer = dragged_state, model.layers["Denoised scan"]
    expected = nh.denoise(noisy, ranks=(3, 9, 5)).data
    if reader == "slice":
        model.dims.set_current_step(0, 20)
        actual, expected = layer.get_value((20, 5, 6)), expected[20, 5, 6]
    elif reader == "data":
        actual = layer.data + 0
    elif reader == "keep":
        actual = state.keep().data
    elif reader == "save":
        state.save(tmp_path / "out.nii")
        state.wait()
        actual = nh.load(tmp_path / "out.nii").data
    elif reader == "source":
        state.source = layer
        actual = state.data
    else:
        state.release()
        actual = layer.data
    assert isinstance(actual, np.ndarray | np.floating)
    np.testing.assert_allclose(actual, expected, atol=1e-2)


@pytest.mark.parametrize(
    ("shape", "voxel_limit"),
    [((40, 256, 256), 350_000), ((40, 900, 700), 350_000), ((60, 20, 128, 128), 1_100_000)],
)
def test_get_preview_region_is_bounded(model, shape, voxel_limit):
    model.add_image(np.broadcast_to(np.float32(1), shape), contrast_limits=(0, 1))
    region = nh.session(model).get_preview_region()
    assert 0.8 < np.prod([span.stop - span.start for span in region]) / voxel_limit <= 1
    assert region[-3].start < model.dims.current_step[-3] < region[-3].stop - 1
