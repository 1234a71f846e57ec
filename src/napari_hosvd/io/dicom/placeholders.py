"""Blank files for the missing slices of a series, so that the others keep their positions."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_hosvd.errors import InputError
from napari_hosvd.io.dicom.completeness import count_slice_steps
from napari_hosvd.io.dicom.files import SeriesFiles, read_header
from napari_hosvd.io.dicom.frames import Frame, Stack, count_frames
from napari_hosvd.io.dicom.verification import find_slice_axis
from napari_hosvd.io.volume import Volume


def add_placeholders(
    series: SeriesFiles, stack: Stack, directory: Path
) -> tuple[SeriesFiles, list[np.ndarray]]:
    """Return the series with a file in `directory` for each gap, and their LPS positions."""
    slice_indices = [0, *np.cumsum(count_slice_steps(stack)).tolist()]
    slices = dict(zip(slice_indices, stack.slices, strict=True))
    slice_count = slice_indices[-1] + 1
    if slice_count * max(map(len, stack.slices)) == len(stack.frames):
        return series, []
    if count_frames(series.first_header) > 1:
        raise InputError("A multi-frame file lacks slices, which cannot be filled in.")
    step = (stack.slices[-1][0].position - stack.slices[0][0].position) / (slice_count - 1)
    headers, positions = dict(series.headers), []
    volumes, instance_step = _group_into_volumes(slices, slice_count)
    for frames in volumes:
        template_index, template = next(iter(frames.items()))
        for index in set(range(slice_count)) - frames.keys():
            offset, path = index - template_index, directory / f"{len(headers)}.dcm"
            positions.append(template.position + offset * step)
            _write_blank_slice(template, positions[-1], offset * instance_step, path)
            headers[path] = read_header(path)
    return SeriesFiles(headers), positions


def mark_placeholders(volume: Volume, stack: Stack, positions: list[np.ndarray]) -> Volume:
    """Set the constant slices at `positions` to NaN."""
    geometry = volume.geometry
    axis, to_index = find_slice_axis(geometry.upright_affine, stack)
    data = volume.data.astype(np.promote_types(volume.data.dtype, np.float32))
    for index in {round((to_index @ (*position, 1))[axis]) for position in positions}:
        planes = np.moveaxis(data, axis - 3, 0)[index]
        planes[np.ptp(planes, axis=(-2, -1)) == 0] = np.nan
    return replace(volume, data=data)


def _group_into_volumes(
    slices: dict[int, list[Frame]], slice_count: int
) -> tuple[list[dict[int, Frame]], int]:
    """Return each volume's frames by slice index, and the instance number step between slices."""
    volume_count = max(map(len, slices.values()))
    if volume_count == 1:
        frames = {index: frame for index, (frame,) in slices.items()}
        is_ascending = frames[slice_count - 1].instance_number >= frames[0].instance_number
        return [frames], 1 if is_ascending else -1
    # Instance numbers advance through the slices or through the volumes, in either direction.
    for instance_step in (1, -1, volume_count, -volume_count):
        volumes: dict[tuple[str, int], dict[int, Frame]] = {}
        for index, slice_frames in slices.items():
            for frame in slice_frames:
                part = str([frame.header.get("EchoNumbers"), frame.header.get("ImageType")])
                first_number = frame.instance_number - index * instance_step
                volumes.setdefault((part, first_number), {})[index] = frame
        if len(volumes) == volume_count:
            return list(volumes.values()), instance_step
    raise InputError("Slices are missing, and the instance numbers do not tell from which volume.")


def _write_blank_slice(template: Frame, position: np.ndarray, offset: int, path: Path) -> None:
    import pydicom

    dataset = pydicom.dcmread(template.path, force=True, stop_before_pixels=True)
    dtype = f"{'i' if dataset.PixelRepresentation else 'u'}{dataset.BitsAllocated // 8}"
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    dataset.set_pixel_data(np.zeros(template.matrix_size, dtype), "MONOCHROME2", dataset.BitsStored)
    dataset.ImagePositionPatient = position.round(4).tolist()
    dataset.InstanceNumber = template.instance_number + offset
    pydicom.dcmwrite(path, dataset, enforce_file_format=True)
