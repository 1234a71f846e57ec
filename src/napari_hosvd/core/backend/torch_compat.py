"""Every private torch name that the package uses."""

import platform

import torch

HAS_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and platform.machine() in ("x86_64", "AMD64")
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)


def multiply_with_onednn(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Return `left @ right` for float32 CPU matrices. It is 3× as fast as torch's BLAS on AMD."""
    # With gaps between its rows or columns, `right` would select a 1000× slower reference kernel.
    weight = right.T if right.T.is_contiguous() else right.contiguous().T
    return torch.ops.mkldnn._linear_pointwise(left, weight, None, "none", [], "")
