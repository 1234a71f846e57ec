"""The files that a scan was read from, and their checksum."""

import hashlib
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from napari_hosvd.provenance import Provenance


class SourceFiles:
    """The identity of a scan's files at the time of reading.

    Attributes
    ----------
    paths
        The absolute paths of the files, or of the store, that hold the header and the voxels.
    provenance, declared_kind
        What those files state, which distinguishes a copy from data derived from them.
    """

    def __init__(
        self,
        paths: Iterable[Path],
        provenance: Provenance | None = None,
        declared_kind: str | None = None,
    ) -> None:
        self.paths = tuple(path.absolute() for path in paths)
        self.provenance, self.declared_kind = provenance, declared_kind
        self._signature = self._read_signature()

    @cached_property
    def checksum(self) -> str | None:
        """The SHA-256 of one file, or of the sorted digests of several; None if one has changed."""
        try:
            digests = sorted(
                _compute_digest(file) for path in self.paths for file in _list_files(path)
            )
            if self._read_signature() != self._signature:
                return None
        except OSError:
            return None
        if len(digests) == 1:
            return digests[0].hex()
        return hashlib.sha256(b"".join(digests)).hexdigest()

    def _read_signature(self) -> list[tuple[int, ...]]:
        return [(s.st_ino, s.st_size, s.st_mtime_ns) for s in map(Path.stat, self.paths)]


def _list_files(path: Path) -> Iterable[Path]:
    return filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path]


def _compute_digest(path: Path) -> bytes:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()
