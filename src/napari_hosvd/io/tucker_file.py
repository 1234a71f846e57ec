"""Tucker files: a core, its factors, the scan's geometry and the provenance, in one archive."""

import json
import math
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from napari_hosvd.errors import InputError
from napari_hosvd.io.atomic import write_atomically
from napari_hosvd.io.chunks import iterate_bytes
from napari_hosvd.io.contents import add_source_checksum, resolve_geometry, resolve_provenance
from napari_hosvd.io.errors import translate_read_errors
from napari_hosvd.io.geometry import Geometry
from napari_hosvd.io.metadata import create_metadata, parse_geometry, parse_provenance
from napari_hosvd.io.volume import Volume
from napari_hosvd.io.voxels import convert_to_array
from napari_hosvd.memory import check_available_memory, get_available_bytes
from napari_hosvd.progress import Progress, ignore_progress
from napari_hosvd.provenance import Provenance, create_provenance
from napari_hosvd.typing import PathLike, Ranks

FORMAT = "napari-hosvd tucker"
VERSION = 2
"""Version 2 adds "lower_bound". A file without it is written as version 1."""

# A reconstruction is lazy unless memory holds this many copies of it.
_MIN_COPY_COUNT = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class TuckerFile:
    """The contents of a Tucker file. Like TensorLy's tensors, it unpacks to `core, factors`.

    Attributes
    ----------
    core, factors
        NumPy arrays; factor k has a row per voxel of axis k and a column per rank.
    missing
        The NaN voxels, as packed bits in C order; None if there are none.
    lower_bound
        The value at which the reconstruction is clamped; None if it is not.
    """

    core: np.ndarray = field(repr=False)
    factors: list[np.ndarray] = field(repr=False)
    geometry: Geometry
    provenance: Provenance | None
    missing: np.ndarray | None = field(default=None, repr=False)
    lower_bound: float | None = None

    def __iter__(self) -> Iterator[Any]:
        return iter((self.core, self.factors))

    @property
    def ranks(self) -> Ranks:
        return self.core.shape

    def to_tensor(self) -> Any:
        """Return the reconstruction as a NumPy array, or as a Dask array if memory is short."""
        shape = self.geometry.shape
        if _MIN_COPY_COUNT * math.prod(shape) * self.core.itemsize < get_available_bytes():
            return self._reconstruct_block(*map(np.arange, shape))
        import dask.array as da
        from dask.array.core import normalize_chunks

        chunks = normalize_chunks("auto", shape, dtype=self.core.dtype)
        axes = tuple(range(len(shape)))
        operands = [(da.arange(shape[axis], chunks=(chunks[axis],)), (axis,)) for axis in axes]
        return da.blockwise(
            lambda *indices: self._reconstruct_block(*(index.ravel() for index in indices)),
            axes,
            *(item for operand in operands for item in operand),
            meta=np.empty((0,) * len(shape), self.core.dtype),
        )

    def _reconstruct_block(self, *indices: np.ndarray) -> np.ndarray:
        block = self.core
        for factor, rows in zip(self.factors, indices, strict=True):
            # Each product moves its axis to the end, so the last one restores the order.
            block = np.tensordot(block, factor[rows], (0, 1))
        if self.lower_bound is not None:
            np.maximum(block, self.lower_bound, out=block)
        if self.missing is not None:
            for plane, row in zip(block, indices[0], strict=True):
                bit = np.ravel_multi_index(np.ix_([row], *indices[1:]), self.geometry.shape)[0]
                plane[(self.missing[bit >> 3] << (bit & 7)) & 128 > 0] = np.nan
        return block


def save_tucker(
    path: PathLike,
    result: Any,
    *,
    like: Volume | None = None,
    provenance: Provenance | None = None,
    progress: Progress | None = None,
) -> Path:
    """Write a decomposition, which is smaller than its reconstruction by the compression ratio.

    Parameters
    ----------
    path
        By convention it ends in .tucker, by which `load` and napari recognise it.
    result
        A `Denoised` from one-step HOSVD, or a Tucker tensor.
    like, provenance, progress
        As in `save`. A bare Tucker tensor takes its NaN voxels from `like`.

    Returns
    -------
    pathlib.Path
        `path`.
    """
    tucker = getattr(result, "tucker", result)
    if not (hasattr(tucker, "factors") or isinstance(tucker, tuple)):
        raise InputError(
            f"Only a result of one-step HOSVD has a Tucker form; save {Path(path).name} as .nii.gz."
        )
    core, factors = _convert_to_numpy(*tucker)
    shape = _get_full_shape(core, factors)
    geometry = resolve_geometry(shape, like)
    if not (provenance or hasattr(result, "provenance")):
        after = like.provenance if like else None
        provenance = create_provenance("tucker", ranks=list(core.shape), after=after)
    provenance = add_source_checksum(resolve_provenance(result, like, provenance), geometry)
    description = {"format": FORMAT, "version": 1}
    if (lower_bound := getattr(tucker, "lower_bound", None)) is not None:
        description |= {"version": VERSION, "lower_bound": float(lower_bound)}
    description |= create_metadata(geometry, provenance, include_header=True)
    arrays: dict[str, Any] = {
        "description": np.frombuffer(json.dumps(description).encode(), np.uint8),
        "core": core,
        **{f"factor_{axis}": factor for axis, factor in enumerate(factors)},
    }
    voxels = getattr(result if hasattr(result, "tucker") else like, "data", None)
    with write_atomically(path) as staged_path, staged_path.open("wb") as stream:
        missing = result.missing if isinstance(result, TuckerFile) else None
        if missing is None and voxels is not None and tuple(voxels.shape) == shape:
            missing = _pack_missing_mask(voxels, staged_path.parent, progress or ignore_progress)
        if missing is not None and missing.any():
            arrays["missing"] = missing
        np.savez_compressed(stream, **arrays)
    return Path(path).expanduser()


def load_tucker(path: PathLike) -> TuckerFile:
    """Read the core and the factors of a Tucker file. `load` returns its reconstruction.

    Parameters
    ----------
    path
        A file that `save_tucker` wrote.

    Returns
    -------
    TuckerFile
        It unpacks to `core, factors`.
    """
    with (
        translate_read_errors(path) as path,
        path.open("rb") as stream,
        np.lib.npyio.NpzFile(stream) as archive,
    ):
        members = zipfile.ZipFile(stream).infolist()
        check_available_memory(sum(member.file_size for member in members), f"Reading {path}")
        metadata = json.loads(archive["description"].tobytes()) if "description" in archive else {}
        if metadata.get("format") != FORMAT:
            raise InputError(f"{path} is not a Tucker file of napari-hosvd.")
        if metadata["version"] > VERSION:
            raise InputError(
                f"{path} is a version {metadata['version']} Tucker file, newer than this "
                f"napari-hosvd reads (version {VERSION}); upgrade napari-hosvd."
            )
        core = archive["core"]
        factors = [archive[f"factor_{axis}"] for axis in range(core.ndim)]
        shape = _get_full_shape(core, factors)
        missing = archive.get("missing")
        if missing is not None and missing.shape != (math.ceil(math.prod(shape) / 8),):
            raise ValueError("its mask does not match its shape")
        return TuckerFile(
            core=core,
            factors=factors,
            geometry=parse_geometry(metadata, shape),
            provenance=parse_provenance(metadata),
            missing=missing,
            lower_bound=float(metadata["lower_bound"]) if "lower_bound" in metadata else None,
        )


def read_tucker(path: Path) -> Volume:
    file = load_tucker(path)
    metadata = {"provenance": file.provenance}
    return Volume(data=file.to_tensor(), geometry=file.geometry, stored_metadata=metadata)


def _convert_to_numpy(core: Any, factors: Any) -> tuple[np.ndarray, list[np.ndarray]]:
    core = convert_to_array(core)
    if not isinstance(core, np.ndarray):
        advice = "choose lower ranks or save as .zarr"
        check_available_memory(2 * core.nbytes, "Saving this core", advice)
    return np.asarray(core), [np.asarray(convert_to_array(factor)) for factor in factors]


def _pack_missing_mask(voxels: Any, scratch_directory: Path, progress: Progress) -> np.ndarray:
    is_missing = ~np.isfinite(convert_to_array(voxels))
    if isinstance(is_missing, np.ndarray):
        return np.packbits(is_missing)
    buffers = iterate_bytes(is_missing, is_missing.dtype, scratch_directory, progress)
    return np.concatenate([np.packbits(np.frombuffer(buffer, bool)) for buffer in buffers])


def _get_full_shape(core: np.ndarray, factors: list[np.ndarray]) -> tuple[int, ...]:
    is_consistent = [factor.shape[1:] for factor in factors] == [(rank,) for rank in core.shape]
    if not is_consistent or any(array.dtype.kind not in "fc" for array in (core, *factors)):
        raise InputError("The Tucker factors do not match their core.")
    return tuple(len(factor) for factor in factors)
