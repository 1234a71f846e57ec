"""What a file's header, sidecar and name state about the meaning of its voxels."""

import re
from typing import Literal, get_args

from napari_hosvd.image_kind import ImageKind
from napari_hosvd.io.geometry import Geometry
from napari_hosvd.io.sidecars import Sidecars, parse_json_sidecar

type Component = Literal["magnitude", "phase", "real", "imaginary"]

IMAGE_KINDS = get_args(ImageKind.__value__)
LABEL_KINDS = ("labels", "mask")
LABEL_INTENTS = (1002, 1003)
"""NIFTI_INTENT_LABEL and NIFTI_INTENT_NEURONAME."""

# Only conventions count: "arterial_phase" and "asl_label" are names of magnitude images.
_LABELS_PATTERN = re.compile(r"(^|[_+.-])(dseg|aseg|wmparc|labels)$|\.seg$")
_COMPONENT_PATTERNS: dict[Component, re.Pattern[str]] = {
    "magnitude": re.compile(r"_part-mag(_|$)"),
    "phase": re.compile(r"_part-phase(_|$)|^sub-.*_phase(1|2|diff)?$"),
    "real": re.compile(r"_part-real(_|$)|(^|_)real$"),
    "imaginary": re.compile(r"_part-imag(_|$)|(^|_)imag(inary)?$"),
}


def find_component(stem: str, sidecars: Sidecars) -> Component | None:
    """Return the part of a complex image that a BIDS name or a dcm2niix sidecar states."""
    for component, pattern in _COMPONENT_PATTERNS.items():
        if pattern.search(stem):
            return component
    image_type = parse_json_sidecar(sidecars).get("ImageType")
    terms = image_type if isinstance(image_type, list) else []
    # dcm2niix appends the component to the scanner's own terms.
    components = (part for part in _COMPONENT_PATTERNS if part.upper() in terms[-2:])
    return next(components, "phase" if "P" in terms else None)


def find_declared_kind(
    stem: str, geometry: Geometry, component: Component | None
) -> ImageKind | None:
    if component == "phase":
        return "phase"
    if geometry.header["intent_code"] in LABEL_INTENTS or _LABELS_PATTERN.search(stem):
        return "labels"
    return None
