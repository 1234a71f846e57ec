"""The record of the files that a command wrote, so that it replaces those and no others."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

from isal.isal_zlib import crc32

from napari_hosvd.errors import InputError
from napari_hosvd.io.atomic import write_atomically

STATE_DIRECTORY = ".napari-hosvd"
_PENDING_RECORD = "record.json"
_BLOCK_BYTES = 2**20

type Checksums = dict[str, str]
"""By file name."""


def list_files(path: Path) -> list[Path]:
    """Return the files below `path` if it is a directory, such as a Zarr store; else `path`."""
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def hash_path(path: Path) -> str:
    """Return an identifier of `path` that does not reveal the names in it."""
    return sha256(os.fsencode(path.as_posix())).hexdigest()[:24]


def compute_checksum(files: Iterable[Path]) -> str:
    """Hash the contents of `files`. Timestamps change on a copy, and can miss a modification."""
    digest = sha256()
    for file in files:
        crc = 0
        with file.open("rb") as stream:
            while block := stream.read(_BLOCK_BYTES):
                crc = crc32(block, crc)
            digest.update(f"{stream.tell()}:{crc};".encode())
    return digest.hexdigest()[:16]


@contextmanager
def lock_output_directory(output_directory: Path) -> Iterator[None]:
    """Hold the lock of `output_directory`. The system releases it if the process is killed."""
    from filelock import FileLock, Timeout

    try:
        lock = FileLock(output_directory / STATE_DIRECTORY / "lock").acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another batch is writing to '{output_directory}'; "
            "wait for it to finish, or choose another output directory."
        ) from None
    with lock:
        yield


class Manifest:
    """The record of one output and of the files that are written beside it.

    Files are written to a staging directory, recorded, and then renamed. If the process is killed,
    each file is complete or absent, and the next run recognises it.

    Attributes
    ----------
    metadata
        The argument of the last `publish`.
    """

    def __init__(self, output_directory: Path, output: Path, *, force: bool = False) -> None:
        self._output, self._force = output_directory / output, force
        self._path = output_directory / STATE_DIRECTORY / f"{hash_path(output)}.json"
        try:
            record = json.loads(self._path.read_bytes())
        except (FileNotFoundError, ValueError):
            record = {}
        self.metadata: dict[str, Any] = record.get("notes", {})
        self._published: Checksums = record.get("made", {})
        self._replaced: Checksums = record.get("replaced", {})

    def get_state_path(self, suffix: str) -> Path:
        """Return a path in the state directory that belongs to this output."""
        return self._path.with_suffix(suffix)

    def is_complete(self) -> bool:
        """Return whether every published file exists and is unmodified."""
        return bool(self._published) and self._published == self._read_checksums(self._published)

    def check_replaceable(self) -> None:
        """Raise `InputError` if the output exists and is not recorded, unless `force` is set."""
        self._check_ownership(self._read_checksums([self._output.name]))

    def update_metadata(self, changes: dict[str, Any]) -> None:
        self.metadata |= changes
        with write_atomically(self._path) as temporary_path:
            self._write_record(temporary_path)

    @contextmanager
    def publish(self, metadata: dict[str, Any] | None = None) -> Iterator[Path]:
        """Yield a staging directory, and move its contents to the directory of the output.

        `metadata` is recorded when the block ends, so the block can add to it.
        """
        state_directory, prefix = self._path.parent, f"{self._path.stem}-"
        state_directory.mkdir(parents=True, exist_ok=True)
        for stale_directory in state_directory.glob(f"{prefix}*"):
            # A cluster worker may still be writing there; without this file it cannot publish.
            (stale_directory / _PENDING_RECORD).unlink(missing_ok=True)
            shutil.rmtree(stale_directory, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=prefix, dir=state_directory) as name:
            staging_directory, pending_record = Path(name, "files"), Path(name, _PENDING_RECORD)
            staging_directory.mkdir()
            pending_record.touch()
            yield staging_directory
            self._commit(staging_directory, pending_record, {} if metadata is None else metadata)

    def _commit(
        self, staging_directory: Path, pending_record: Path, metadata: dict[str, Any]
    ) -> None:
        staged = _compute_checksums(staging_directory.iterdir())
        if not pending_record.exists():
            raise InputError(f"Another run has superseded this write of '{self._output}'.")
        existing = self._read_checksums(staged | self._published)
        self._check_ownership(
            {name: value for name, value in existing.items() if staged.get(name, value) != value}
        )
        owned = {name: value for name, value in existing.items() if self._is_owned(name, value)}
        # A sidecar that the new output lacks would describe it incorrectly.
        for name in owned.keys() - staged.keys():
            obsolete = self._output.with_name(name)
            shutil.rmtree(obsolete) if obsolete.is_dir() else obsolete.unlink()
        self.metadata, self._published, self._replaced = metadata, staged, owned
        self._write_record(pending_record)
        pending_record.replace(self._path)
        for name in sorted(staged, key=lambda name: name == self._output.name):
            self._move_file(staging_directory / name)

    def _write_record(self, path: Path) -> None:
        record = {"notes": self.metadata, "made": self._published, "replaced": self._replaced}
        path.write_text(json.dumps(record))

    def _move_file(self, staged_path: Path) -> None:
        target = self._output.with_name(staged_path.name)
        if staged_path.is_dir():
            with write_atomically(target) as temporary_path:
                staged_path.rename(temporary_path)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            staged_path.replace(target)

    def _read_checksums(self, names: Iterable[str]) -> Checksums:
        return _compute_checksums(filter(Path.exists, map(self._output.with_name, names)))

    def _is_owned(self, name: str, checksum: str) -> bool:
        return checksum in (self._published.get(name), self._replaced.get(name))

    def _check_ownership(self, checksums: Checksums) -> None:
        for name, checksum in checksums.items():
            if not (self._force or self._is_owned(name, checksum)):
                reason = "has changed since it was written" if name in self._published else "exists"
                path = self._output.with_name(name)
                raise InputError(f"'{path}' {reason}; add --force to replace it.")


def _compute_checksums(paths: Iterable[Path]) -> Checksums:
    return {path.name: compute_checksum(list_files(path)) for path in paths}
