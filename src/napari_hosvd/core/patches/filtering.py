"""Denoising a batch of tiles, (tiles, volumes, z, y, x), whose noise has variance 1.

`images` stacks the guide image and, if that is a pilot, its residual: noisy image minus pilot.
"""

import math
from dataclasses import dataclass

import torch

from napari_hosvd.core.backend.linalg import multiply_transposed
from napari_hosvd.core.backend.missing_values import fill_missing
from napari_hosvd.core.patches import shrinkage
from napari_hosvd.core.patches.background import fit_background
from napari_hosvd.core.patches.factors import (
    Correlation,
    PatchBasis,
    choose_patch_shapes,
    compute_axis_grams,
    compute_patch_basis,
)
from napari_hosvd.core.patches.indexing import FIXED_POINT_SCALE, accumulate_values, gather_values
from napari_hosvd.core.patches.layout import get_patch_geometry
from napari_hosvd.core.patches.matching import FEATURE_COUNT, sort_into_groups
from napari_hosvd.core.patches.parameters import PassParameters
from napari_hosvd.core.patches.volumes import filter_series

type WeightedChange = tuple[torch.Tensor, torch.Tensor]
"""The change to the guide image times a weight per voxel, and that weight."""

_MAX_CONTRAST = 1e5  # σ; float32 cannot resolve the noise beside larger values
_BAND_SIZE = 32  # coefficients that are shrunk jointly; the cost per coefficient grows with it
_ENERGY_SAMPLE_COUNT = 512  # patches from which a tile's coefficients are ordered
_PRIOR_WEIGHT = 0.01
_NOISE_PRIOR_WEIGHT = 0.3  # per unit of noise variance


@dataclass(frozen=True, eq=False)
class TileFilter:
    """The filter of one pass.

    Attributes
    ----------
    correlation
        The autocorrelation of the noise along z, y and x.
    wiener_weights
        The weights of `shrinkage.compute_wiener_change`.
    zero_signal
        The mean of voxels without signal; None filters background tiles like all others.
    series_shape
        The non-spatial axes, of which the volumes axis is the flattened form.
    """

    parameters: PassParameters
    correlation: Correlation
    wiener_weights: torch.Tensor
    zero_signal: float | None = None
    series_shape: tuple[int, ...] = ()

    def filter_tiles(self, guide: torch.Tensor, noisy: torch.Tensor) -> WeightedChange:
        """Return the change to `guide`, which is the pilot or `noisy` itself."""
        if guide.sum().isnan():
            guide = fill_missing(guide, guide.isnan(), batch_axes=1)
        residual = (noisy - guide).nan_to_num_() if self.parameters.has_pilot else None
        change = torch.zeros_like(guide, dtype=torch.float32)
        weight = torch.zeros_like(change[:, :1])
        is_pending = (guide.amax((2, 3, 4)) > guide.amin((2, 3, 4))).any(1)
        if self.zero_signal is not None:
            is_background, fit = fit_background(noisy, self.zero_signal, self.correlation)
            if len(fit):
                change[is_background] = fit.sub_(guide[is_background]).float()
                weight[is_background] = 1
                is_pending &= ~is_background
        pending = is_pending.nonzero()[:, 0]
        if len(pending):
            images = [guide - guide.mean((2, 3, 4), keepdim=True), residual]
            stack = torch.stack([image[pending] for image in images if image is not None])
            stack = stack.clamp_(-_MAX_CONTRAST, _MAX_CONTRAST).float()
            apply_filter = self._filter_components if guide.shape[1] == 1 else self._filter_series
            change[pending], weight[pending] = apply_filter(stack)
        return change, weight

    def _filter_series(self, images: torch.Tensor) -> WeightedChange:
        """Filter the components along the non-spatial axes that hold signal."""
        if self.parameters.has_pilot:
            return filter_series(images, True, self.series_shape, self._filter_components)

        def estimate_components(components: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            change, weight = self._filter_components(components)
            return change.addcmul_(components[0], weight), weight

        # The other components are absent from the estimate, so the change removes them.
        estimate, weight = filter_series(images, False, self.series_shape, estimate_components)
        return estimate.addcmul_(images[0], weight, value=-1), weight

    def _filter_components(self, images: torch.Tensor) -> WeightedChange:
        """Transform the patches, shrink them in groups, and add up their changes."""
        guide, device = images[0], images.device
        tile_count, component_count, *tile_shape = guide.shape
        geometry = get_patch_geometry(tuple(tile_shape), component_count, self.parameters)
        grams = compute_axis_grams(guide)
        shape_indices = choose_patch_shapes(
            grams, geometry.shapes, self.correlation, self.parameters.noise_variance
        )
        layout = geometry.get_layouts(shape_indices, device)
        basis = compute_patch_basis(grams, geometry, shape_indices, self.correlation, guide)

        starts = torch.arange(0, guide.numel(), math.prod(tile_shape), device=device)
        offsets = (starts.view(tile_count, -1, 1) + layout.offsets[:, None]).flatten(1)[:, None]
        patches = gather_values(guide.ravel(), layout.origins[..., None] + offsets)
        window = layout.window[:, None] * FIXED_POINT_SCALE
        basis = basis._replace(synthesis=basis.synthesis * window)
        analysis, synthesis, gains = self._sort_coefficients(patches, basis)
        coefficients = multiply_transposed(patches, analysis)

        features = coefficients[..., :FEATURE_COUNT] * gains[:, None, :FEATURE_COUNT]
        order = sort_into_groups(features, layout.coordinates, geometry.branching)
        indices = gather_values(layout.origins.ravel(), order.view(tile_count, -1, 1)) + offsets
        order = order.view(tile_count * geometry.group_count, -1)
        groups = [gather_values(coefficients.flatten(0, 1), order)]
        if self.parameters.has_pilot:
            residual = multiply_transposed(gather_values(images[1].ravel(), indices), analysis)
            groups.append(residual.view_as(groups[0]))
        changes = self._shrink_groups(groups).view_as(coefficients)

        total = guide.new_zeros(guide.numel())
        accumulate_values(total, indices.ravel(), multiply_transposed(changes, synthesis).ravel())
        weight = layout.coverage.view(tile_count, 1, *tile_shape)
        return total.div_(FIXED_POINT_SCALE).view_as(guide), weight

    def _sort_coefficients(
        self, patches: torch.Tensor, basis: PatchBasis
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Order the coefficients of all components by descending energy.

        Returns
        -------
        analysis, synthesis
            (tiles, coefficients, patch values), and (tiles, patch values, coefficients).
        gains
            (tiles, coefficients): the Wiener gain for the tile as a whole.
        """
        component_count = patches.shape[2] // basis.analysis.shape[2]
        analysis, synthesis = basis.analysis, basis.synthesis
        if component_count > 1:
            identity = torch.eye(component_count, device=patches.device)[None]
            analysis, synthesis = torch.kron(identity, analysis), torch.kron(identity, synthesis)
        noise_variance = self.parameters.noise_variance
        sample = patches[:, :: max(patches.shape[1] // _ENERGY_SAMPLE_COUNT, 1)]
        energy = (sample @ analysis.mT).square_().mean(1)
        # Where noise would decide the order, smooth coefficients come first.
        prior_weight = _PRIOR_WEIGHT + _NOISE_PRIOR_WEIGHT * noise_variance
        scores = energy.add(basis.prior_energy.tile(component_count), alpha=prior_weight)
        order = scores.argsort(descending=True, stable=True)
        order = order[:, : self.parameters.max_rank]
        signal = energy.gather(1, order).sub_(noise_variance).clamp_(min=0)
        gains = signal.div_(signal + noise_variance).nan_to_num_()
        rows = order[..., None].expand(-1, -1, analysis.shape[2])
        return analysis.gather(1, rows), synthesis.gather(1, rows).mT.contiguous(), gains

    def _shrink_groups(self, groups: list[torch.Tensor]) -> torch.Tensor:
        """Return the change to the guide's groups, computed one band of coefficients at a time."""
        band_count = math.ceil(groups[0].shape[2] / _BAND_SIZE)
        bands = zip(*(values.tensor_split(band_count, 2) for values in groups), strict=True)
        if self.parameters.has_pilot:
            changes = [
                shrinkage.compute_wiener_change(pilot, residual, self.wiener_weights)
                for pilot, residual in bands
            ]
        else:
            changes = [shrinkage.compute_truncation_change(*band) for band in bands]
        return torch.cat(changes, 2) if band_count > 1 else changes[0]
