"""The table of file formats behind `load` and `save`."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class FormatSpec:
    """The description of one file format.

    Functions are named as "module:function" relative to this package, and imported on first use.

    Attributes
    ----------
    name
        The name in messages.
    suffixes
        In lower case, without ".gz".
    reader
        `(path) -> Volume`. A format with a `series_lister` also takes `series` and
        `allow_incomplete`.
    writer
        `(path, volume, progress)`. It writes into a staging directory, which `save` commits.
    detector
        `(path) -> bool`, for a format that is recognised by its contents.
    series_lister
        `(path) -> list[Series]`, for a format that can hold several scans.
    is_pair
        Whether `suffixes` are those of a header file and of its voxel file.
    allows_gzip
        Whether ".gz" may follow a suffix.
    detached_suffixes
        The suffixes of voxel files that a header refers to; `writer` uses the first.
    has_sidecars
        Whether gradient tables and JSON are files beside the scan.
    """

    name: str
    suffixes: tuple[str, ...]
    reader: str
    writer: str | None = None
    detector: str | None = None
    series_lister: str | None = None
    is_pair: bool = False
    allows_gzip: bool = False
    detached_suffixes: tuple[str, ...] = ()
    has_sidecars: bool = True

    def list_endings(self) -> list[str]:
        """Return the suffixes with their ".gz" variants."""
        compressions = ("", ".gz") if self.allows_gzip else ("",)
        return [suffix + compression for suffix in self.suffixes for compression in compressions]


def import_function(name: str) -> Callable[..., Any]:
    return pkgutil.resolve_name(f"{__package__}.{name}")


ZARR = FormatSpec(
    name="Zarr",
    suffixes=(".zarr",),
    reader="backends.zarr_reader:read_zarr",
    writer="backends.zarr_writer:write_ome_zarr",
    detector="ome_zarr:is_zarr",
    has_sidecars=False,
)
DICOM = FormatSpec(
    name="DICOM",
    suffixes=(".dcm", ".dicom", ".ima"),
    reader="dicom.series:read_dicom",
    detector="dicom.files:is_dicom_path",
    series_lister="dicom.series:list_series",
    has_sidecars=False,
)
# Its writer takes a decomposition in place of a volume.
TUCKER = FormatSpec(
    name="Tucker",
    suffixes=(".tucker",),
    reader="tucker_file:read_tucker",
    writer="tucker_file:save_tucker",
    has_sidecars=False,
)
PARREC = FormatSpec(
    name="PAR/REC",
    suffixes=(".par", ".rec"),
    reader="backends.parrec:read_parrec",
    series_lister="backends.parrec:list_parrec_series",
    is_pair=True,
    allows_gzip=True,
)
FORMATS = (
    FormatSpec(
        name="NIfTI",
        suffixes=(".nii",),
        reader="backends.nifti:read_nifti",
        writer="backends.nifti:write_nifti",
        allows_gzip=True,
    ),
    FormatSpec(
        name="Analyze",
        suffixes=(".hdr", ".img"),
        reader="backends.nifti:read_nifti_pair",
        writer="backends.nifti:write_nifti",
        is_pair=True,
        allows_gzip=True,
    ),
    FormatSpec(
        name="MGH",
        suffixes=(".mgh", ".mgz"),
        reader="backends.mgh:read_mgh",
        writer="backends.mgh:write_mgh",
        allows_gzip=True,
    ),
    FormatSpec(
        name="NRRD",
        suffixes=(".nrrd",),
        reader="backends.nrrd:read_nrrd",
        writer="backends.nrrd:write_nrrd",
    ),
    FormatSpec(
        name="NRRD",
        suffixes=(".nhdr",),
        reader="backends.nrrd:read_nrrd",
        writer="backends.nrrd:write_nrrd",
        detached_suffixes=(".raw.gz", ".raw"),
    ),
    FormatSpec(
        name="MetaImage",
        suffixes=(".mha",),
        reader="backends.metaimage:read_metaimage",
        writer="backends.metaimage:write_metaimage",
    ),
    FormatSpec(
        name="MetaImage",
        suffixes=(".mhd",),
        reader="backends.metaimage:read_metaimage",
        writer="backends.metaimage:write_metaimage",
        detached_suffixes=(".raw", ".zraw"),
    ),
    FormatSpec(name="MINC", suffixes=(".mnc",), reader="backends.minc:read_minc", allows_gzip=True),
    FormatSpec(
        name="AFNI",
        suffixes=(".head", ".brik"),
        reader="backends.afni:read_afni",
        is_pair=True,
        allows_gzip=True,
    ),
    PARREC,
    ZARR,
    DICOM,
    TUCKER,
)
FORMATS_BY_SUFFIX = {suffix: spec for spec in FORMATS for suffix in spec.suffixes}
READABLE_SUFFIXES = tuple(ending for spec in FORMATS for ending in spec.list_endings())
WRITABLE_SUFFIXES = tuple(
    ending for spec in FORMATS if spec.writer for ending in spec.list_endings()
)
