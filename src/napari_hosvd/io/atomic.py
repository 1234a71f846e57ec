"""Atomic writes through a staging directory beside the target."""

import os
import platform
import secrets
import shutil
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from napari_hosvd.errors import HosvdError
from napari_hosvd.typing import PathLike

_STAGING_PREFIX = ".partial-hosvd-"
_HOST_PREFIX = f"{_STAGING_PREFIX}{zlib.crc32(platform.node().encode()):08x}-"
_NEW, _REPLACED = "new", "old"
# On Windows, 0o700 sets an owner-only ACL, which the staged files would keep after their move.
_STAGING_MODE = 0o777 if sys.platform == "win32" else 0o700


class WriteError(HosvdError, OSError):
    """The operating system could not write a file."""


@contextmanager
def write_atomically(path: PathLike, obsolete_paths: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a staged path of the same name, and move it to `path` if the block succeeds.

    Files written beside the staged path move too, before it. Missing parent directories are
    created. `obsolete_paths` are deleted on success.
    """
    path = Path(path).expanduser()
    try:
        _check_writable(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_staging(path)
        with _create_staging(path.parent) as staging:
            staged_path = staging / _NEW / path.name
            yield staged_path
            companions = [file for file in staged_path.parent.iterdir() if file != staged_path]
            for companion in companions:
                _check_writable(path.with_name(companion.name))
            for obsolete_path in obsolete_paths:
                obsolete_path.unlink(missing_ok=True)
            for source in (*companions, staged_path):
                _move_to_target(source, path.with_name(source.name), staging / _REPLACED)
    except WriteError:
        raise
    except OSError as error:
        raise WriteError(f"Cannot write {path}: {error.strerror or error}.") from error


def _check_writable(path: Path) -> None:
    if path.exists() and not os.access(path, os.W_OK):
        raise WriteError(f"Cannot write {path}: it is write-protected.")


def _move_to_target(source: Path, target: Path, backup_directory: Path) -> None:
    if target.exists() and target.is_dir() == source.is_dir():
        shutil.copymode(target, source)
        if target.is_dir():  # no system renames onto a non-empty directory
            backup_directory.mkdir()
            target.rename(backup_directory / target.name)
    source.replace(target)


@contextmanager
def _create_staging(directory: Path) -> Iterator[Path]:
    staging = directory / f"{_HOST_PREFIX}{secrets.token_hex(4)}"
    # The lock precedes the directory, and the system releases it if the process is terminated.
    with _lock_staging(staging):
        staging.mkdir(_STAGING_MODE)
        try:
            (staging / _NEW).mkdir()
            yield staging
        finally:
            _remove_staging(staging)


@contextmanager
def _lock_staging(staging: Path) -> Iterator[bool]:
    """Yield False if a running save holds the lock, or the file system has no locks."""
    lock_path = staging.with_name(f"{staging.name}.lock")
    lock = FileLock(lock_path, timeout=0)
    with suppress(OSError):
        lock.acquire()
    try:
        yield lock.is_locked
    finally:
        lock.release()
        if not staging.exists():
            with suppress(OSError):
                lock_path.unlink()


def _remove_staging(staging: Path) -> None:
    for backup in staging.glob(f"{_REPLACED}/*"):
        target = staging.with_name(backup.name)
        if not target.exists():  # the save stopped between its two renames
            backup.rename(target)
    shutil.rmtree(staging, ignore_errors=True)


def _remove_abandoned_staging(path: Path) -> None:
    """Delete what terminated saves left in the directory of `path`."""
    for staging in path.parent.glob(f"{_STAGING_PREFIX}*/"):
        with suppress(OSError):
            # Some cluster file systems do not share locks between hosts.
            if staging.name.startswith(_HOST_PREFIX) or (staging / _NEW / path.name).exists():
                with _lock_staging(staging) as is_abandoned:
                    if is_abandoned:
                        _remove_staging(staging)
