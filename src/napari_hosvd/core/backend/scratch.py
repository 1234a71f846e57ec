"""A temporary array on disk, written in blocks and read in arbitrary regions."""

import math
import shutil
import tempfile
import weakref
from itertools import accumulate, product
from pathlib import Path

import dask
import numpy as np

from napari_hosvd.core.backend.regions import (
    Region,
    get_region_shape,
    get_relative_region,
    intersect_regions,
)
from napari_hosvd.errors import InputError
from napari_hosvd.memory import format_bytes

type Chunks = tuple[tuple[int, ...], ...]


class ScratchArray:
    """One file per block in Dask's temporary directory, deleted when this object is collected."""

    def __init__(self, chunks: Chunks, dtype: np.dtype) -> None:
        self.chunks, self.dtype = chunks, dtype
        self.directory = Path(
            tempfile.mkdtemp(prefix="napari-hosvd-", dir=dask.config.get("temporary-directory"))
        )
        weakref.finalize(self, shutil.rmtree, self.directory, ignore_errors=True)
        required_bytes = math.prod(map(sum, chunks)) * dtype.itemsize
        if required_bytes > shutil.disk_usage(self.directory).free:
            raise InputError(
                f"Working in chunks needs {format_bytes(required_bytes)} free in "
                f"{self.directory.parent}; set DASK_TEMPORARY_DIRECTORY to a larger disk."
            )

    def write_block(self, block: Region, values: np.ndarray) -> None:
        np.ascontiguousarray(values, self.dtype).tofile(self._get_path(block))

    def read_region(self, region: Region) -> np.ndarray:
        values = np.empty(get_region_shape(region), self.dtype)
        for block in product(*map(_find_overlapping_spans, self.chunks, region)):
            overlap = intersect_regions(block, region)
            assert overlap is not None
            # Mapping one block at a time also bounds the address space.
            stored = np.memmap(
                self._get_path(block), self.dtype, "r", shape=get_region_shape(block)
            )
            source = stored[get_relative_region(overlap, block)]
            values[get_relative_region(overlap, region)] = source
        return values

    def _get_path(self, block: Region) -> Path:
        return self.directory / "_".join(str(span.start) for span in block)


def _find_overlapping_spans(sizes: tuple[int, ...], span: slice) -> list[slice]:
    spans = (slice(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True))
    return [other for other in spans if other.start < span.stop and span.start < other.stop]
