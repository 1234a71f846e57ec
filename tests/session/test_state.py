import numpy as np
import pytest
from napari.layers import Image, Labels

import napari_hosvd as nh
from napari_hosvd.model.state import Session


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    signal = np.einsum("ir,jr,kr->ijk", *(rng.normal(size=(p, 3)) for p in (12, 16, 20)))
    return (signal + rng.normal(0, 0.1, signal.shape)).astype(np.float32)


@pytest.fixture
def state(data):
    state = Session()
    state.source = Image(data)
    return state


def test_update_denoises_only_after_first_run(state):
    state.update(sigma=0.1)
    assert state.wait() is None
    state.run()
    assert state.wait().ranks == state.ranks == (3, 3, 3)
    state.update(sigma=100.0)
    assert state.wait().ranks == (1, 1, 1)


def test_ranks_shows_last_of_many_changes(state, data):
    for rank in range(1, 13):
        state.ranks = (rank, 4, 5)
    np.testing.assert_allclose(
        state.wait().data, nh.denoise(data, ranks=(12, 4, 5)).data, atol=1e-4
    )


def test_update_replaces_rank_goal(state):
    state.ranks = (2, 2, 2)
    state.update(compression=10)
    assert state.settings.ranks is None
    assert state.wait().compression >= 10
    state.auto()
    assert state.settings.compression is None
    state.wait()


def test_set_rank_moves_locked_axes(state):
    state.ranks = (2, 3, 4)
    state.set_rank(1, 9)
    assert state.ranks == (2, 9, 4)
    state.locked = True
    state.set_rank(2, 18)
    assert state.wait().ranks == (12, 16, 18)


@pytest.mark.parametrize(
    ("ranks", "message"),
    [
        ((1, 2), "needs 3 ranks"),
        ((0, 1, 1), "between 1 and its length, 12, not 0"),
        ((13, 1, 1), "between 1 and its length, 12, not 13"),
        ((1.5, 2, 2), r"integers, one per axis, not \(1.5"),
        (3, "integers, one per axis, not 3"),
    ],
)
def test_ranks_rejects_invalid_values(state, ranks, message):
    with pytest.raises(nh.InputError, match=message):
        state.ranks = ranks
    assert state.ranks is None
    assert not state.jobs.busy


def test_set_input_rejects_other_shape(state, data):
    with pytest.raises(nh.InputError, match="shape"):
        state.reference = Image(data[1:])
    with pytest.raises(nh.InputError, match="no scan"):
        Session().run()


def test_source_resets_dependent_state(state, data):
    state.reference = Image(data + 1)
    state.start(ranks=(2, 2, 2), sigma=3.0)
    state.source = Image(data * 2)
    assert state.wait() is None
    assert (state.reference, state.ranks, state.settings.sigma) == (None, None, None)


def test_scores_follow_reference(state, data):
    state.ranks = (3, 3, 3)
    result = state.wait()
    norm = np.linalg.norm
    assert state.scores.error is None
    assert state.scores.removed == pytest.approx(norm(result.residual) / norm(data), rel=1e-3)
    state.reference = Image(data + 1)
    assert state.wait() is result
    expected = norm(result.data - data - 1) / norm(data + 1)
    assert state.scores.error == pytest.approx(expected, rel=1e-3)


def test_run_reads_voxels_edited_in_place(state, data):
    state.ranks = (3, 3, 3)
    before = state.wait().data
    data *= 2
    state.run()
    np.testing.assert_allclose(state.wait().data, 2 * before, atol=1e-3)


def test_mask_restricts_only_patches(state, data):
    labels = np.zeros(data.shape, np.uint8)
    state.mask = Labels(labels)
    state.run(method="patch", sigma=0.1)
    with pytest.raises(nh.InputError, match="mask is empty"):
        state.wait()
    labels[:6] = 7
    state.run(method="patch", sigma=0.1)
    residual = state.wait().residual
    assert residual[:6].any()
    assert not residual[6:].any()
    state.auto()
    assert state.wait().residual[6:].any()


def test_update_restores_options_of_each_method(state):
    state.update(ranks=(2, 3, 4), strength=1.5)
    state.update(method="patch", sigma=0.1)
    assert state.settings == nh.Settings(method="patch", strength=1.5, sigma=0.1)
    state.update(method="one-step")
    assert state.settings == nh.Settings(ranks=(2, 3, 4), sigma=0.1)


def test_start_rejects_option_of_other_method(state):
    with pytest.raises(nh.InputError, match="does not apply to method 'one-step'"):
        state.start(strength=2)


def test_start_reuses_finished_result(state):
    state.start(method="patch", sigma=0.1)
    patch_result = state.wait()
    for rank in range(1, 6):
        state.ranks = (rank, 2, 2)
        state.wait()
    state.start(method="patch")
    assert not state.jobs.busy
    assert state.wait() is patch_result
    assert state.scores is not None


@pytest.mark.parametrize("change", ["noise map", "painting", "data"])
def test_start_recomputes_after_input_change(state, data, change):
    labels = np.zeros(data.shape, np.uint8)
    labels[:6] = 1
    state.mask = Labels(labels)
    state.start(method="patch", sigma=0.1)
    stale = state.wait().data
    state.auto()
    state.wait()
    if change == "noise map":
        state.noise_map = Image(np.full(data.shape, 0.5))
    elif change == "painting":
        labels[:] = labels[::-1].copy()
    else:
        state.source.data = data * 2
        state.reload_input(state.source)
    state.start(method="patch")
    assert not np.allclose(state.wait().data, stale)
