import numpy as np
import pytest
from napari.layers import Image

import napari_hosvd as nh
from napari_hosvd.model import state as state_module
from napari_hosvd.model.deferred import DeferredArray
from napari_hosvd.model.state import Session

VALUES = np.arange(60.0).reshape(3, 4, 5)


class SliceSession(Session):
    def get_displayed_region(self):
        return (slice(2, 3), *(slice(0, length) for length in self.shape[1:]))


@pytest.fixture
def whole_reads():
    return []


@pytest.fixture
def array(whole_reads):
    def compute_all():
        whole_reads.append(True)
        return VALUES

    return DeferredArray(VALUES.shape, VALUES.dtype, VALUES.__getitem__, compute_all)


@pytest.fixture
def data():
    return np.random.default_rng(0).normal(100, 10, (12, 16, 20)).astype(np.float32)


def start_drag(data, monkeypatch, **settings):
    """Return a session that has just received the response to a change of one rank."""
    monkeypatch.setattr(state_module, "MIN_DEFERRED_VOXEL_COUNT", 0)
    state = SliceSession()
    state.source = Image(data)
    state.start(ranks=(3, 4, 5), **settings)
    state.wait()
    state.set_rank(1, 9)
    state.jobs.wait()
    return state


@pytest.mark.parametrize(
    "key", [1, -1, np.s_[:, 2], np.s_[1:2, :, :], np.s_[:, 1:3, -1], (0, 1, 2)]
)
def test_getitem_computes_only_one_slice(array, whole_reads, key):
    np.testing.assert_array_equal(array[key], VALUES[key], strict=True)
    assert not whole_reads


@pytest.mark.parametrize("key", [np.s_[::2], np.s_[..., 1], [0, 2], VALUES > 9, np.s_[2:2], True])
def test_getitem_matches_numpy_for_other_keys(array, key):
    np.testing.assert_array_equal(array[key], VALUES[key], strict=True)


def test_deferred_array_supports_numpy_operations(array):
    np.testing.assert_array_equal(1 - array * 2, 1 - VALUES * 2)
    assert (array.mean(), np.median(array), len(array)) == (VALUES.mean(), np.median(VALUES), 3)


@pytest.mark.parametrize("dtype", ["f4", "f8", ">i2"])
def test_set_rank_defers_exact_result(data, monkeypatch, dtype):
    data = data.astype(dtype)
    if dtype == "f4":
        data[2, 3, 4] = np.nan
    state, expected = start_drag(data, monkeypatch), nh.denoise(data, ranks=(3, 9, 5))
    shown = state.response.shown
    assert state.response.is_deferred
    for key in (2, np.s_[:, 3], np.s_[:, :, 4], ...):
        assert shown.data[key].dtype == expected.data.dtype
        np.testing.assert_allclose(shown.data[key], expected.data[key], atol=1e-3)
        np.testing.assert_allclose(shown.residual[key], expected.residual[key], atol=1e-3)
    assert shown.provenance == expected.provenance


def test_result_completes_deferred_response(data, monkeypatch):
    state = start_drag(data, monkeypatch)
    result = state.result
    assert (type(result.data), result.tucker.core.shape) == (np.ndarray, (3, 9, 5))
    assert state.wait() is result
    assert not state.response.is_deferred
    assert state.scores.removed == pytest.approx(nh.relative_error(result.data, data))


def test_set_rank_does_not_defer_noise_floor_removal(data, monkeypatch):
    assert not start_drag(data, monkeypatch, noise="rician").response.is_deferred
