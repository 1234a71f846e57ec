"""Sample data that needs no download."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_hosvd.errors import InputError
from napari_hosvd.io.geometry import Geometry
from napari_hosvd.io.load import load
from napari_hosvd.io.synthetic import generate_synthetic_tensor
from napari_hosvd.io.volume import Volume
from napari_hosvd.provenance import create_provenance

SAMPLES = ("icbm152", "synthetic")
_ICBM152 = Path(__file__).with_name("sample_data") / "icbm152_2009_t1.nii.gz"


def load_sample(name: str = SAMPLES[0]) -> Volume:
    """Return a noise-free sample volume.

    Parameters
    ----------
    name
        "icbm152" is the ICBM152 2009 T1 template at 1 mm, © 1993–2004 Louis Collins, McConnell
        Brain Imaging Centre, MNI, McGill University. "synthetic" is the paper's 100×100×100
        tensor of rank 80, with an RMS value of 10.

    Returns
    -------
    Volume

    Examples
    --------
    >>> nh.load_sample("synthetic").data.shape
    (100, 100, 100)
    """
    if name == "icbm152":
        return replace(load(_ICBM152), name="ICBM152 T1", sample=name)
    if name == "synthetic":
        p, s, snr, seed = 100, 80, 10, 0
        data = generate_synthetic_tensor(p, s, snr, np.random.default_rng(seed)).astype(np.float32)
        return Volume(
            data=data,
            geometry=Geometry.from_array(data.shape),
            name="Synthetic tensor",
            sample=name,
            provenance=create_provenance("synthetic", p=p, s=s, snr=snr, seed=seed),
        )
    raise InputError(f"The sample must be one of {', '.join(SAMPLES)}, not {name!r}.")
