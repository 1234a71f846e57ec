"""Tests of masks, references, repeats and phase images as inputs of a session."""

import nibabel as nib
import numpy as np
import pytest

import napari_hosvd as nh
from napari_hosvd.plugin.widgets.workflow import WorkflowWidget

AFFINE = np.diag([2.0, 2, 2, 1])


@pytest.fixture
def state(model):
    return nh.session(model)


@pytest.fixture
def open_array(model, state, tmp_path):
    """Return a function that saves an array, shifted upwards, and opens it."""

    def save_and_open(name, array, shift_mm=0):
        affine = AFFINE.copy()
        affine[2, 3] = shift_mm
        nib.save(nib.Nifti1Image(array.T, affine), tmp_path / f"{name}.nii")
        state.open(tmp_path / f"{name}.nii")
        state.wait()
        return model.layers[name]

    return save_and_open


@pytest.fixture
def atlas(noisy):
    labels = np.zeros(noisy.shape, np.int16)
    labels[2:6], labels[6:9] = 17, 53
    return labels


def get_changed_slices(state):
    return np.flatnonzero(state.wait().residual.any(axis=(1, 2))).tolist()


def run_script(state, **namespace):
    exec(state.script(), namespace)
    return namespace


def test_mask_is_applied_at_its_world_position(state, open_array, noisy, atlas):
    scan = open_array("scan", noisy)
    state.mask = open_array("atlas", atlas, shift_mm=20)
    assert state.source is scan
    state.run(method="patch", sigma=20.0)
    assert get_changed_slices(state) == list(range(12, 19))
    state.mask_labels = [53]
    assert get_changed_slices(state) == [16, 17, 18]
    np.testing.assert_allclose(run_script(state)["result"].data, state.result.data, atol=1e-3)
    assert state.keep().metadata["provenance"]["mask_labels"] == "53"


def test_mask_follows_its_moved_layer(model, state, noisy, atlas):
    model.add_image(noisy)
    state.mask = model.add_labels(atlas)
    state.run(method="patch", sigma=20.0)
    assert get_changed_slices(state) == list(range(2, 9))
    state.mask.translate = (10, 0, 0)
    assert get_changed_slices(state) == list(range(12, 19))
    reproduced = run_script(state, viewer=model)["result"]
    np.testing.assert_allclose(reproduced.data, state.result.data, atol=1e-3)
    state.mask.translate = (99, 0, 0)
    assert state.mask is None
    assert "does not overlap" in state.tasks.message


def test_mask_without_position_is_moved_onto_source(model, state, open_array, noisy, atlas):
    scan = open_array("scan", noisy, shift_mm=30)
    state.mask = model.add_labels(atlas)
    np.testing.assert_allclose(state.mask.extent.world, scan.extent.world)
    state.run(method="patch", sigma=20.0)
    assert get_changed_slices(state) == list(range(2, 9))


def test_mask_labels_rejects_absent_region(state, open_array, noisy, atlas):
    open_array("scan", noisy)
    state.mask = open_array("atlas", atlas)
    state.mask_labels = [4, 5]
    state.run(method="patch", sigma=20.0)
    with pytest.raises(nh.InputError, match="one of the labels 4-5"):
        state.wait()


def test_reference_is_resampled_in_world_space(state, open_array, noisy, clean):
    reference = open_array("truth", clean[5:], shift_mm=10)
    open_array("scan", noisy)
    state.reference = reference
    state.ranks = (6, 6, 6)
    expected = nh.relative_error(state.wait().data[5:], clean[5:])
    assert state.scores.error == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("role", "shift_mm", "message"),
    [
        ("reference", 500, "does not overlap"),
        ("repeat", 4, "must be on the source's voxel grid"),
        ("noise_scan", 4, "must be on the source's voxel grid"),
    ],
)
def test_set_input_rejects_other_grid(state, open_array, noisy, role, shift_mm, message):
    other = open_array("other", noisy, shift_mm)
    open_array("scan", noisy)
    with pytest.raises(nh.InputError, match=message):
        state.set_input(role, other)
    assert state.inputs[role] is None


def test_set_input_rejects_file_without_position(model, state, open_array, noisy, tmp_path):
    nib.save(nib.AnalyzeImage(noisy[2:].T, AFFINE), tmp_path / "analyze.hdr")
    state.open(tmp_path / "analyze.hdr")
    open_array("scan", noisy)
    with pytest.raises(nh.InputError, match="'analyze' states no position"):
        state.reference = model.layers["analyze"]


@pytest.mark.parametrize("role", ["repeat", "noise_scan"])
def test_noise_is_measured_in_second_scan(state, open_array, noisy, clean, role):
    noise = np.random.default_rng(2).normal(0, 20, clean.shape).astype(np.float32)
    second = noise + clean * (role == "repeat")
    layer = open_array("second", second)
    open_array("scan", noisy)
    state.set_input(role, layer)
    state.run(method="patch", noise="gaussian")
    result = state.wait()
    assert result.sigma == nh.estimate_noise(noisy, noise="gaussian", **{role: second}).sigma
    np.testing.assert_allclose(run_script(state)["result"].data, result.data, atol=1e-3)
    if role == "repeat":
        expected_gain = nh.compute_repeat_gain(result, second)
        assert state.scores.repeat_gain == pytest.approx(expected_gain, abs=0.01)


def test_open_pairs_magnitude_with_phase(model, state, clean, tmp_path):
    rng = np.random.default_rng(0)
    signal = (400 + clean) * np.exp(0.4j * np.arange(clean.shape[-1]))
    data = signal + rng.normal(0, 40, (*clean.shape, 2)) @ [1, 1j]
    paths = [tmp_path / f"sub-1_part-{part}_T1w.nii" for part in ("mag", "phase")]
    for path, array in zip(paths, (abs(data), np.angle(data)), strict=True):
        nib.save(nib.Nifti1Image(array.T.astype(np.float32), AFFINE), path)
    state.open_files(paths[::-1])
    state.wait()
    assert [state.phase, state.source] == list(model.layers)

    state.run(method="patch")
    result, expected = state.wait(), nh.denoise_patches(nh.load(paths[0], phase=paths[1]).data)
    np.testing.assert_allclose(result.data, abs(expected.data), atol=0.01)
    np.testing.assert_allclose(run_script(state)["magnitude"], result.data, atol=0.01)
    state.save_phase(tmp_path / "out.nii")
    state.wait()
    saved_phase = nh.load(tmp_path / "out.nii").data
    np.testing.assert_allclose(result.data * np.exp(1j * saved_phase), expected.data, atol=0.01)

    state.ranks = (5, 5, 5)
    np.testing.assert_allclose(
        state.wait().data, nh.denoise(state.data, ranks=(5, 5, 5)).data, 1e-3
    )


def test_run_rejects_phase_and_label_images(model, state, open_array, noisy, atlas):
    phase = open_array("sub-1_part-phase_T1w", noisy / 1000)
    assert state.source is None
    state.source = phase
    with pytest.raises(nh.InputError, match="is a phase image"):
        state.run(method="patch")
    state.source = model.add_image(atlas)
    state.run(method="patch")
    with pytest.raises(nh.InputError, match="is a label image"):
        state.wait()


def test_open_keeps_source_for_saved_result(model, state, open_array, noisy, tmp_path, qtbot):
    scan = open_array("scan", noisy)
    volume = nh.load(tmp_path / "scan.nii")
    state.open(nh.save(tmp_path / "old.nii", nh.denoise(noisy, ranks=(3, 4, 5)), like=volume))
    state.wait()
    assert (state.source, state.results.list_kept()) == (scan, [model.layers["old"]])
    qtbot.addWidget(dock := WorkflowWidget(model))
    dock.provenance.section.expand(animate=False)
    assert "at Tucker ranks 3×4×5" in dock.provenance.methods.text()
    assert volume.checksum in dock.provenance.steps.text().replace("\n", "")


def test_open_files_selects_first_scan(model, state, noisy, tmp_path):
    result = nh.denoise(noisy, ranks=(2, 2, 2))
    items = {"result": result, "first": noisy[2:], "second": noisy[4:]}
    state.open_files([nh.save(tmp_path / f"{name}.nii", item) for name, item in items.items()])
    state.wait()
    assert [layer.name for layer in model.layers] == ["result", "second", "first"]
    assert state.source.name == "first"


def test_repair_slices_marks_repaired_slice(model, state, open_array, clean):
    rng = np.random.default_rng(0)
    series = (500 + clean[:8] + rng.normal(0, 10, (12, *clean[:8].shape))).astype(np.float32)
    series[7, 3] *= 0.3
    open_array("series", series)
    state.start(ranks=(2, 8, 12, 12), repair_slices=True)
    result = state.wait()
    marks = model.layers["Repaired slices series"].data
    assert np.argwhere(marks.all(axis=(2, 3))).tolist() == [[7, 3]]
    assert marks.sum() == marks[7, 3].size
    np.testing.assert_allclose(run_script(state)["result"].data, result.data, atol=0.05)
    state.update(repair_slices=False)
    state.wait()
    assert "Repaired slices series" not in model.layers


def test_mask_treats_nan_as_outside(state, open_array, noisy, atlas):
    open_array("scan", noisy)
    state.mask = open_array("brain_mask", np.where(atlas == 53, 1, np.nan).astype(np.float32))
    state.run(method="patch", sigma=20.0)
    assert get_changed_slices(state) == [6, 7, 8]
