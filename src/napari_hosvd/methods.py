"""The registry of denoising methods, which the API, the command and the widgets all read."""

import pkgutil
from dataclasses import dataclass
from typing import Any

from napari_hosvd.validation import check_choice

RANK_GOALS = ("ranks", "compression", "max_error")
"""The mutually exclusive settings that determine Tucker ranks."""


@dataclass(frozen=True, kw_only=True)
class MethodSpec:
    """The description of one denoising method.

    Attributes
    ----------
    name
        The value of `Settings.method`, of ``--method`` and in provenance records.
    label, action
        The method's title, and the text of the button that runs it.
    description, reference
        The phrase for a methods paragraph, and the publication that it cites.
    function_name
        The public function that exported scripts call.
    implementation
        "module:Class" of a `DenoisingMethod`, imported on first use since it loads torch.
    options
        The fields of `Settings` that only some methods read, and that this one does.
    supports_mask
        Whether a mask can restrict the voxels that change.
    is_local
        Whether a voxel's result depends on its neighbourhood alone, so a slab can be previewed.
    produces_tucker
        Whether the result has a Tucker decomposition.
    """

    name: str
    label: str
    action: str
    description: str
    reference: str
    function_name: str
    implementation: str
    options: tuple[str, ...] = ()
    supports_mask: bool = False
    is_local: bool = False
    produces_tucker: bool = False

    def load_implementation(self) -> Any:
        return pkgutil.resolve_name(self.implementation)


ONE_STEP = MethodSpec(
    name="one-step",
    label="One-step HOSVD",
    action="Tune ranks",
    description="one-step higher-order singular value decomposition (Kumar et al., 2025)",
    reference="Kumar S, Xu H, Madrid Padilla CM, Khoo Y, Madrid Padilla OH, Wang D (2025). "
    "Bias-variance Tradeoff in Tensor Estimation. arXiv:2509.17382.",
    function_name="denoise",
    implementation="napari_hosvd.core.tucker.method:OneStepMethod",
    options=RANK_GOALS,
    produces_tucker=True,
)
PATCH = MethodSpec(
    name="patch",
    label="Patch-wise HOSVD",
    action="Denoise patches",
    description="shrinkage of groups of similar patches in their higher-order singular value "
    "decomposition (De Lathauwer et al., 2000)",
    reference="De Lathauwer L, De Moor B, Vandewalle J (2000). A multilinear singular value "
    "decomposition. SIAM Journal on Matrix Analysis and Applications 21(4).",
    function_name="denoise_patches",
    implementation="napari_hosvd.core.patches.method:PatchMethod",
    options=("strength",),
    supports_mask=True,
    is_local=True,
)
METHODS = {method.name: method for method in (ONE_STEP, PATCH)}


def get_method(name: str) -> MethodSpec:
    check_choice("method", name, METHODS)
    return METHODS[name]


def list_ignored_options(name: str) -> list[str]:
    """Return the settings that other methods read and the method `name` does not."""
    all_options = dict.fromkeys(option for spec in METHODS.values() for option in spec.options)
    return [option for option in all_options if option not in get_method(name).options]
