"""Phantoms and a noise simulator that share no code with the package."""

from functools import cache

import numpy as np
from scipy import ndimage

SHAPE = (56, 72, 64)


def get_squared_radius(shape=SHAPE):
    return sum(axis**2 for axis in np.ix_(*(np.linspace(-1, 1, length) for length in shape)))


def create_texture(shape, width, seed=0):
    texture = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(shape), width)
    return texture / texture.std()


@cache
def create_head(shape=SHAPE):
    """Return folded tissues of three intensities in an empty background."""
    tissue = np.array([60.0, 140, 200])[np.digitize(create_texture(shape, 3), [-1, 0])]
    head = ndimage.gaussian_filter(tissue * (get_squared_radius(shape) < 0.7), 0.5, truncate=2)
    head = head.astype(np.float32)
    head.flags.writeable = False
    return head


def create_coarse_head(shape=(20, 48, 48)):
    """Return anatomy without a flat region, whose contrast varies as in coarse EPI."""
    contrast = 25 * np.exp(0.7 * create_texture(shape, 1.5, seed=1))
    tissue = 1000 + contrast * create_texture(shape, 0.6)
    return (tissue * (get_squared_radius(shape) < 1.2)).astype(np.float32)


def create_ramp(sigma, shape=SHAPE):
    return np.broadcast_to(sigma * np.linspace(0.5, 1.5, shape[-2])[:, None], shape)


def simulate_scan(clean, sigma, seed=1, *, rician=False, zero_filled=False, masked=False, blur=0):
    rng = np.random.default_rng(seed)
    noise = rng.standard_normal(clean.shape) + 1j * rng.standard_normal(clean.shape)
    if zero_filled:
        rows, columns = (np.abs(np.fft.fftfreq(length)) < 0.25 for length in clean.shape[-2:])
        is_measured = np.outer(rows, columns)
        noise = np.fft.ifft2(np.fft.fft2(noise) * is_measured) / np.sqrt(is_measured.mean())
    if blur:
        noise = ndimage.gaussian_filter(noise, blur, axes=(-2, -1), mode="wrap")
        noise /= noise.real.std()
    noisy = np.abs(clean + sigma * noise) if rician else clean + sigma * noise.real
    return (noisy * (clean > 0) if masked else noisy).astype(np.float32)


def compute_rms(values):
    return np.sqrt(np.mean(np.abs(values).astype(float) ** 2))


def get_lag_1(estimate):
    return [lags[1:2].sum() for lags in estimate.correlation]


def measure_lag_1(noise):
    products = (noise * np.roll(noise, 1, axis) for axis in range(noise.ndim))
    return [product.mean() / np.mean(noise**2) for product in products]
