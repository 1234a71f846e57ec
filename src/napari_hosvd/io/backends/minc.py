"""Reading MINC 1 and MINC 2 files."""

from pathlib import Path

import nibabel as nib

from napari_hosvd.io.backends import nibabel_images
from napari_hosvd.io.geometry import Geometry
from napari_hosvd.io.headers import create_header
from napari_hosvd.io.volume import Volume


def read_minc(path: Path) -> Volume:
    image_class = nibabel_images.select_image_class(path, nib.Minc1Image, nib.Minc2Image)
    image = image_class.from_file_map(nibabel_images.create_file_map(path), mmap=False)
    # MINC may store time before space, and nibabel has no public list of the dimension names.
    names = image.dataobj.minc_file._dim_names
    order = sorted(range(image.ndim), key=lambda axis: not names[axis].endswith("space"))
    stored = nibabel_images.read_scaled_voxels(image, path).transpose(order)
    steps = dict(zip(names, image.header.get_zooms(), strict=True))
    header = create_header(stored.shape, image.affine, "scanner", steps.get("time"))
    geometry = Geometry.from_header(header)
    data = nibabel_images.convert_to_upright(stored, geometry, image.get_data_dtype())
    return Volume(data=data, geometry=geometry)
