"""Algorithm 1 of Kumar et al. (2025), "Bias-variance Tradeoff in Tensor Estimation".

The initial factors U⁰ (step 1) are the leading singular vectors of each unfolding of the data.
They serve all ranks, so `InitialDecomposition` caches them. Precision and devices are handled by
the helpers.
"""

from collections.abc import Sequence

from napari_hosvd.core.backend.disk_tensor import AnyTensor
from napari_hosvd.core.backend.linalg import Factor, Matrix, project_tensor
from napari_hosvd.core.tucker.svd import compute_leading_singular_vectors
from napari_hosvd.core.tucker.unfolding import project_all_but_one_mode
from napari_hosvd.typing import Ranks


def compute_one_step_hosvd(
    tensor: AnyTensor, ranks: Ranks, initial_factors: Sequence[Factor]
) -> tuple[AnyTensor, list[Matrix]]:
    """Return the core and the factors U¹ of the estimate (steps 2 and 3)."""
    factors = refine_factors(tensor, ranks, initial_factors)
    return project_tensor(tensor, factors), factors


def refine_factors(
    tensor: AnyTensor, ranks: Ranks, initial_factors: Sequence[Factor]
) -> list[Matrix]:
    """Return U¹ (step 2). Every mode uses U⁰, whereas HOOI would use the factors just updated."""
    projections = project_all_but_one_mode(tensor, initial_factors)
    return compute_leading_singular_vectors(projections, ranks)
