import json

import numpy as np
import pytest

import napari_hosvd as nh
from napari_hosvd.provenance import create_provenance, list_steps


def test_create_provenance_chains_steps_and_inherits_seed():
    record = create_provenance("patch", after=create_provenance("add_noise", seed=7))
    assert [(step["method"], step["seed"]) for step in list_steps(record)] == [
        ("add_noise", 7),
        ("patch", 7),
    ]


@pytest.mark.parametrize(("sigma", "source"), [(None, "estimated"), (1, "given")])
def test_provenance_records_sigma_source_and_mask(sigma, source):
    data = np.random.default_rng(0).normal(size=(24, 24))
    record = nh.denoise_patches(data, sigma=sigma, mask=data > 0).provenance
    assert (record["sigma_source"], record["mask"]) == (source, True)
    assert json.loads(json.dumps(record)) == record


def test_describe_methods_names_parameters_and_cites_paper():
    fields = {"sigma": 12.5, "noise": "rician", "coil_count": 8, "sigma_source": "estimated"}
    text = nh.describe_methods(create_provenance("one-step", ranks=[4, 5, 6], **fields))
    for phrase in ("4×5×6", "σ = 12.5 was estimated", "8 coils", "removed", "arXiv:2509.17382"):
        assert phrase in text


@pytest.mark.parametrize("record", [None, {}, {"method": ["patch"]}, {"method": "unrecorded"}])
def test_describe_methods_is_empty_without_denoising(record):
    assert nh.describe_methods(record) == ""


def test_describe_methods_ignores_mistyped_fields():
    record = {"method": "patch", "ranks": 3, "sigma": "x", "noise": "rician", "input": 5}
    assert "denoised with napari-hosvd by" in nh.describe_methods(record)
