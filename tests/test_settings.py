import dataclasses

import numpy as np
import pytest

import napari_hosvd as nh
from napari_hosvd import methods
from napari_hosvd.core.method import DenoisingMethod


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "patch", "ranks": (2, 2)}, "ranks=.* does not apply to method 'patch'"),
        ({"method": "patch", "max_error": 0.1}, "max_error=0.1 does not apply"),
        ({"strength": 2}, "strength=2 does not apply to method 'one-step'"),
        ({"method": "patches"}, "method must be one of one-step, patch"),
        ({"coil_count": 1.5}, "coil_count must be an integer"),
        ({"coil_count": 4, "noise": "gaussian"}, "noise is 'gaussian'"),
        ({"repair_slices": "no"}, "repair_slices must be True or False"),
    ],
)
def test_settings_rejects_invalid_options(options, message):
    with pytest.raises(nh.InputError, match=message):
        nh.Settings(**options)


def test_replace_resets_superseded_options():
    settings = nh.Settings(ranks=(2, 2), sigma=3)
    assert settings.replace(compression=5) == nh.Settings(compression=5, sigma=3)
    assert settings.replace(method="patch") == nh.Settings(method="patch", sigma=3)


def test_from_dict_drops_options_of_other_methods():
    stored = {"method": "patch", "ranks": [2, 2], "strength": 2}
    assert nh.Settings.from_dict(stored) == nh.Settings(method="patch", strength=2)


def test_run_honours_settings_device(device):
    denoiser = nh.Denoiser(np.ones((4, 5), np.float32), device="cpu")
    assert denoiser.run(nh.Settings(ranks=(1, 1), device=device)).device.startswith(device)
    with pytest.raises(nh.InputError, match="cuda:99"):
        denoiser.run(nh.Settings(ranks=(1, 1), device="cuda:99"))


class HalvingMethod(DenoisingMethod):
    def run(self, request):
        half = self.data / 2
        return nh.Denoised(data=half, residual=half, method="halve", device="cpu")


def test_run_dispatches_to_registered_method(monkeypatch):
    spec = dataclasses.replace(
        methods.PATCH, name="halve", implementation=f"{__name__}:HalvingMethod"
    )
    monkeypatch.setitem(methods.METHODS, "halve", spec)
    data = np.random.default_rng(0).normal(size=(4, 5))
    np.testing.assert_array_equal(nh.Denoiser(data).run(nh.Settings(method="halve")).data, data / 2)
