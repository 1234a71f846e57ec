"""One region of a projection, computed without the core."""

from collections.abc import Sequence
from typing import Any

import torch

from napari_hosvd.arrays import get_working_dtype
from napari_hosvd.core.backend.disk_tensor import AnyTensor
from napari_hosvd.core.backend.linalg import Matrix, expand_core, project_tensor
from napari_hosvd.core.backend.regions import Region
from napari_hosvd.core.backend.tensors import (
    copy_to_host,
    get_tensor_dtype,
    move_tensor,
    to_numpy,
)
from napari_hosvd.typing import Array


def project_region(
    tensor: AnyTensor,
    input_factors: Sequence[Matrix],
    output_factors: Sequence[Matrix],
    region: Region,
    *,
    like: Array,
) -> Any:
    """Return `expand_core(project_tensor(tensor, input_factors), output_factors)[region]`.

    The result has the working dtype of `like`, and is a tensor if `like` is one.
    """
    projections: list[Matrix] = []
    expansions: list[Matrix | None] = []
    for factor, output_factor, span in zip(input_factors, output_factors, region, strict=True):
        rows = copy_to_host(output_factor[span])
        # Along a thin axis of the region, the projector's rows are cheaper than its two factors.
        is_thin = len(rows) <= factor.shape[1]
        projections.append(copy_to_host(factor) @ rows.conj().T if is_thin else factor)
        expansions.append(None if is_thin else rows)
    result = expand_core(project_tensor(tensor, projections), expansions)
    if isinstance(like, torch.Tensor):
        return move_tensor(result.to(get_tensor_dtype(like)), like.device)
    return to_numpy(result).astype(get_working_dtype(like.dtype), copy=False)
