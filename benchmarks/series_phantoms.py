"""Series on which a measurement is known, and those measurements."""

from functools import cache

import numpy as np
from scipy import ndimage, stats

from napari_hosvd import load_sample

SHAPE = 20, 44, 44
ECHO_TIMES = np.array([8, 20, 32, 44, 56])  # ms
MAP_KINDS = "FA", "T1", "perfusion", "count", "MP2RAGE"
BLOCK_SPACING = 12  # voxels between planted effects


@cache
def load_tissue_fractions(voxel_size=3):
    """Return the fractions of fluid, gray matter and white matter, with voxels of 1 to 3 mm."""
    t1 = load_sample("icbm152").data.astype(np.float32)
    crop = t1[70:, 60:, 8 * (3 - voxel_size) :][tuple(slice(voxel_size * n) for n in SHAPE)]
    levels = np.percentile(crop[crop > 0], [3, 30, 88])
    block_shape = [length for n in SHAPE for length in (n, voxel_size)]
    fractions = [np.interp(crop, levels, row) * (crop > 0) for row in np.eye(3)]
    return [part.reshape(block_shape).mean((1, 3, 5), np.float32) for part in fractions]


def create_ball(shape, center, radius):
    offsets = np.indices(shape) - np.reshape(center, (3, 1, 1, 1))
    return (offsets**2).sum(0) <= radius**2


def create_block_design(volume_count):
    """Return whether each volume belongs to one of three task blocks."""
    return np.arange(volume_count) // max(volume_count // 6, 1) % 2 == 1


def simulate_fmri(volume_count=60):
    """Return a series in which a ball of 123 voxels rises by 2%, the ball, and the design."""
    fluid, gray, white = load_tissue_fractions()
    baseline = fluid + 0.8 * gray + 0.6 * white
    ball, design = create_ball(baseline.shape, (10, 22, 22), 3), create_block_design(volume_count)
    return (baseline * (1 + 0.02 * np.multiply.outer(design, ball))).astype("f4"), ball, design


def simulate_asl(pair_count=20):
    """Return controls and labels, masks of gray matter, white matter and a lesion, and the design.

    Perfusion is 1% of the signal in gray matter and 0.4% in white matter. The lesion has 30% of it.
    """
    fluid, gray, white = load_tissue_fractions()
    baseline = fluid + 0.8 * gray + 0.6 * white
    lesion = create_ball(baseline.shape, (10, 22, 20), 5)
    perfusion = (0.008 * gray + 0.0024 * white) * np.where(lesion, 0.3, 1)
    is_control = np.arange(2 * pair_count) % 2 == 0
    series = (baseline - np.multiply.outer(~is_control, perfusion)).astype(np.float32)
    return series, ((gray > 0.7) & ~lesion, (white > 0.7) & ~lesion, lesion), is_control


def simulate_multi_echo(time_count=6, voxel_size=2):
    """Return (time, echoes, z, y, x), in which the R2* of gray matter varies by 5% over time."""
    fluid, gray, white = load_tissue_fractions(voxel_size)
    times = ECHO_TIMES[:, None, None, None]
    modulation = 1 + 0.05 * np.sin(np.arange(time_count))[:, None, None, None, None]
    series = (
        fluid * np.exp(-times / 200)
        + 0.85 * gray * np.exp(-times * modulation / 55)
        + 0.7 * white * np.exp(-times / 42)
    )
    return series.astype(np.float32)


def simulate_diffusion(direction_count=30):
    """Return three b = 0 volumes and a shell at b = 1000, with their b-values and directions."""
    fluid, gray, white = load_tissue_fractions(2)
    # Fibers are tangent to the surface of the white matter, with a smooth random orientation.
    random_field = np.random.default_rng(0).normal(size=(3, *SHAPE))
    normals = np.array(np.gradient(ndimage.gaussian_filter(white, 1.5))) + 1e-3
    fibers = np.cross(normals, ndimage.gaussian_filter(random_field, (0, 4, 4, 4)), axis=0)
    fibers /= np.linalg.norm(fibers, axis=0)
    heights = (np.arange(direction_count) + 0.5) / direction_count
    azimuths, radii = np.arange(direction_count) * np.pi * (3 - 5**0.5), np.sqrt(1 - heights**2)
    shell = np.column_stack([radii * np.cos(azimuths), radii * np.sin(azimuths), heights])
    vectors = np.vstack([np.zeros((3, 3)), shell])
    b = vectors.any(1)[:, None, None, None].astype(float)
    alignment = np.tensordot(vectors, fibers, 1) ** 2
    series = (
        fluid * np.exp(-3.0 * b)
        + 0.6 * gray * np.exp(-b * (0.7 + 0.3 * alignment))
        + 0.45 * white * np.exp(-b * (0.3 + 1.3 * alignment))
    )
    return series.astype(np.float32), 1000 * b.ravel(), vectors


def simulate_map(kind):
    """Return the true and the noisy map of one of `MAP_KINDS`, and a mask of the tissue."""
    fluid, gray, white = load_tissue_fractions()
    is_tissue = fluid + gray + white > 0.5
    random = np.random.default_rng(0)
    normal, uniform = random.normal(size=gray.shape), random.random(gray.shape)
    if kind == "FA":
        clean = 0.08 * fluid + 0.17 * gray + 0.5 * white
        noisy = np.abs(clean + 0.05 * normal) * is_tissue
    elif kind == "T1":
        clean = 4000 * fluid + 1400 * gray + 850 * white
        noisy = np.where(is_tissue, clean + 60 * normal, random.rayleigh(1200, gray.shape))
    elif kind == "perfusion":
        clean = 60 * gray + 20 * white
        noisy = (clean + 12 * normal).clip(0)
    elif kind == "count":
        clean = 4 + 20 * gray + 6 * white
        noisy = random.poisson(clean)
    else:
        clean = 300 * fluid + 1800 * gray + 3000 * white
        noisy = np.where(is_tissue, clean + 80 * normal, 4095 * uniform)
    return clean, noisy.astype(np.float32), is_tissue


def simulate_multi_coil_volume(coil_count):
    """Return an amplitude in units of σ, and its sum-of-squares magnitude."""
    amplitude = np.pad(14 * simulate_fmri(1)[0][0], [(0, 0), (10, 10), (10, 10)])
    power = np.random.default_rng(0).noncentral_chisquare(2 * coil_count, amplitude**2)
    return amplitude, np.sqrt(power).astype(np.float32)


def compute_decay_error(denoised, series, b_values):
    """Return the relative error at b = 2000 in a water phantom, from the decay of `series`."""
    is_water = ndimage.binary_erosion(find_head(series), np.ones((1, 7, 7)))
    low, middle = (series[b_values == b][:, is_water].mean() for b in (100, 700))
    predicted = middle * (middle / low) ** ((2000 - 700) / (700 - 100))
    return denoised[b_values == 2000][:, is_water].mean() / predicted - 1


def fit_t2_star(series, mask):
    """Return the mean T2* in `mask`, from log-linear fits to each time point's echoes."""
    logarithms = np.log(np.moveaxis(series[..., mask], 1, 0).clip(1e-6))
    slopes = np.polyfit(ECHO_TIMES, logarithms.reshape(len(ECHO_TIMES), -1), 1)[0]
    return np.mean(-1 / slopes)


def compute_contrast(series, design):
    return series[design].mean(0) - series[~design].mean(0)


def compute_perfusion_ratios(series, masks, is_control):
    """Return the lesion-to-gray and gray-to-white ratios of the mean difference image."""
    gray, white, lesion = (compute_contrast(series, is_control)[mask].mean() for mask in masks)
    return lesion / gray, gray / white


def compute_false_positive_rate(series, design, inactive_mask):
    """Return the fraction of `inactive_mask` in which a t-test has p < 0.001."""
    voxels = series[:, inactive_mask].astype(np.float64)
    return np.mean(stats.ttest_ind(voxels[design], voxels[~design]).pvalue < 0.001)


def find_head(series):
    mean = series.mean(0)
    return mean > mean.mean()


def compute_median_tsnr(series, mask):
    return np.median(series[:, mask].mean(0) / series[:, mask].std(0, ddof=1).clip(1e-12))


def plant_effects(series, amplitude):
    """Return 3×3×3 block effects of `amplitude` temporal SDs, their mask and their design."""
    head = find_head(series)
    centers = np.zeros_like(head)
    centers[len(head) // 2, ::BLOCK_SPACING, ::BLOCK_SPACING] = True
    cube = np.ones((3, 3, 3), bool)
    blocks = ndimage.binary_dilation(centers & ndimage.binary_erosion(head, cube), cube)
    design = create_block_design(len(series))
    size = amplitude * np.median(series[:, head].std(0, ddof=1))
    return (size * np.multiply.outer(design, blocks)).astype(np.float32), blocks, design


def measure_effect_retention(denoise, series, denoised, amplitude):
    """Return the fraction of planted effects that `denoise` keeps; `denoised` has none planted."""
    effects, blocks, design = plant_effects(series, amplitude)
    change = denoise(series + effects) - denoised
    return compute_contrast(change, design)[blocks].mean() / effects.max()
