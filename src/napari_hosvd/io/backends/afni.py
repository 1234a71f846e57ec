"""Reading AFNI's HEAD/BRIK pairs."""

from pathlib import Path
from typing import Any

from nibabel.brikhead import AFNIImage

from napari_hosvd.io.backends import nibabel_images
from napari_hosvd.io.geometry import Geometry
from napari_hosvd.io.headers import create_header
from napari_hosvd.io.volume import Volume

_SECONDS_PER_UNIT_CODE = {77001: 1e-3, 77002: 1.0}


def read_afni(path: Path) -> Volume:
    image = AFNIImage.from_file_map(nibabel_images.create_file_map(path), mmap=False)
    stored = nibabel_images.read_scaled_voxels(image, path)
    repetition_time = _get_repetition_time(image.header.info)
    header = create_header(stored.shape, image.affine, "scanner", repetition_time)
    geometry = Geometry.from_header(header)
    data = nibabel_images.convert_to_upright(stored, geometry, image.get_data_dtype())
    return Volume(data=data, geometry=geometry)


def _get_repetition_time(attributes: dict[str, Any]) -> float | None:
    if "TAXIS_NUMS" not in attributes:
        return None
    unit_code, step = attributes["TAXIS_NUMS"][2], attributes["TAXIS_FLOATS"][1]
    return step * _SECONDS_PER_UNIT_CODE.get(unit_code, 0)
