"""Replacing the outlier slices of a series before it is denoised."""

from typing import Any

import numpy as np

from napari_hosvd.arrays import binarize_mask, is_complex
from napari_hosvd.core.backend.tensors import to_numpy
from napari_hosvd.core.completion.completion import complete_tensor
from napari_hosvd.core.completion.outliers import detect_outlier_slices
from napari_hosvd.progress import Progress, scale_progress
from napari_hosvd.typing import Device

_DETECTION_WORK_FRACTION = 0.1


def repair_outlier_slices(
    series: Any, mask: Any, device: Device, progress: Progress
) -> tuple[Any, np.ndarray]:
    """Return `series` with its outlier slices filled within `mask`, and those slices."""
    detection_progress = scale_progress(progress, 0, _DETECTION_WORK_FRACTION)
    outliers = (
        to_numpy(detect_outlier_slices(series, device=device, progress=detection_progress)) > 0
    )
    if not outliers.any():
        return series, outliers
    # No other volume predicts a slice's phase, so only the magnitude is completed.
    values = abs(series) if is_complex(series) else series
    completion_progress = scale_progress(progress, _DETECTION_WORK_FRACTION, 1)
    missing = outliers if mask is None else outliers & binarize_mask(to_numpy(mask))
    filled = complete_tensor(values, missing, device=device, progress=completion_progress).data
    if is_complex(series):
        is_zero = values == 0
        filled = series * (filled / (values + is_zero)) + filled * is_zero
    return filled, outliers
