"""A multiscale Wiener estimate of the phase of complex slices, which are (count, y, x).

The estimate starts smooth, and follows finer detail wherever that detail exceeds the noise. At low
SNR the demodulated signal is therefore the real part, and at high SNR it is the magnitude.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.linalg import toeplitz

# Standard deviations of Gaussian windows, in voxels. `benchmarks.phase` scores these constants.
SMOOTH_WIDTH = 3.0
DETAIL_WIDTHS = (2.0, 1.0)
# Detail is followed where its local energy exceeds this multiple of the noise variance. The
# excess over 1 is about two standard errors of that energy.
DETAIL_THRESHOLD = 1.3
FULL_WEIGHT_GAIN = 0.3

_MIN_WINDOW_WEIGHT = 1e-4  # avoids denormal numbers, which are slow


def split_phase(
    slices: torch.Tensor, correlation: Sequence[np.ndarray]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the real signal and exp(i·phase) of `slices`, whose channels have unit noise variance.

    `correlation` holds the noise autocorrelation along y and x.
    """
    phasor = _estimate_linear_phasor(slices)
    phasor *= _normalize(_blur(slices * phasor.conj(), SMOOTH_WIDTH))
    for width in DETAIL_WIDTHS:
        local = _blur(slices * phasor.conj(), width)
        variance = math.prod(_compute_variance_ratio(lags, width) for lags in correlation)
        gain = _compute_wiener_gain(local.imag, variance, width)
        phasor *= _normalize(torch.complex(local.real.abs(), gain * local.imag))

    local = slices * phasor.conj()
    gain = _compute_wiener_gain(local.imag, 1, 0)
    # Where the imaginary part holds signal, add an unbiased estimate of that signal's energy.
    weight = (gain / FULL_WEIGHT_GAIN).clamp_(max=1)
    energy = local.real.square() + weight * (local.imag.square() - 1)
    sign = torch.where((local.real < 0) & (weight < 1), -1, 1)
    phasor *= _normalize(torch.complex(sign * local.real, sign * gain * local.imag))
    return sign * energy.clamp_(min=0).sqrt_(), phasor


def _estimate_linear_phasor(slices: torch.Tensor) -> torch.Tensor:
    """Return each slice's strongest plane wave. An off-centre echo would not survive the blur."""
    row_count, column_count = slices.shape[1:]
    peak = torch.view_as_real(torch.fft.fft2(slices)).square().sum(-1).flatten(1).argmax(1)

    def create_wave(frequency: torch.Tensor, length: int) -> torch.Tensor:
        steps = frequency[:, None] * torch.arange(length, device=slices.device) % length
        angle = steps.to(slices.real.dtype) * (2 * math.pi / length)
        return torch.complex(angle.cos(), angle.sin())

    rows = create_wave(peak // column_count, row_count)
    return rows[:, :, None] * create_wave(peak % column_count, column_count)[:, None]


def _compute_wiener_gain(detail: torch.Tensor, variance: float, width: float) -> torch.Tensor:
    energy = _blur(detail.square(), 2 * width + 2)
    return (1 - DETAIL_THRESHOLD * variance / energy).clamp_(min=0)


def _normalize(values: torch.Tensor) -> torch.Tensor:
    real, imaginary = values.real, values.imag
    norm = torch.hypot(real, imaginary)
    return torch.complex((real / norm).nan_to_num_(1), (imaginary / norm).nan_to_num_(0))


def _create_window_matrix(length: int, width: float) -> np.ndarray:
    weights = np.exp(-0.5 * (np.arange(length) / width) ** 2)
    matrix = toeplitz(np.where(weights > _MIN_WINDOW_WEIGHT, weights, 0))
    return matrix / matrix.sum(1, keepdims=True)


def _compute_variance_ratio(lags: np.ndarray, width: float) -> float:
    """Return the factor by which a blur along one axis scales the variance of correlated noise."""
    length = 2 * math.ceil(4 * width) + 1
    weights = _create_window_matrix(length, width)[length // 2]
    return float(weights @ toeplitz(np.pad(lags, (0, length))[:length]) @ weights)


def _blur(slices: torch.Tensor, width: float) -> torch.Tensor:
    if slices.is_complex():
        return torch.complex(_blur(slices.real, width), _blur(slices.imag, width))
    rows, columns = (slices.new_tensor(_create_window_matrix(n, width)) for n in slices.shape[1:])
    return rows @ (slices.contiguous() @ columns.T)
