import contextlib

import numpy as np
import pytest
from napari.components import ViewerModel
from scipy import ndimage

import napari_hosvd as nh


def stop_session(viewer):
    state = nh.session(viewer)
    state.tasks.cancel()
    state.release()
    with contextlib.suppress(nh.HosvdError):
        state.wait()


@pytest.fixture
def viewer(make_napari_viewer):
    viewer = make_napari_viewer()
    yield viewer
    stop_session(viewer)


@pytest.fixture
def model(qapp):
    """A viewer without a window, which is much faster to create."""
    model = ViewerModel()
    yield model
    stop_session(model)


@pytest.fixture
def clean():
    smooth = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(24, 28, 20)), 3)
    return (100 * smooth / smooth.std()).astype(np.float32)


@pytest.fixture
def noisy(clean):
    return clean + np.random.default_rng(1).normal(0, 20, clean.shape).astype(np.float32)


@pytest.fixture
def scan(viewer, noisy):
    return viewer.add_image(noisy, name="scan", scale=(2, 1, 1))


@pytest.fixture
def session(viewer):
    return nh.session(viewer)
