"""The memory that this process can still allocate."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

from napari_hosvd.errors import TooLargeError

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_UNLIMITED = 2**62  # cgroup v1 reports a value near 2⁶³ when there is no limit


class _CgroupLayout(NamedTuple):
    """The file names of one cgroup version, and its keys for the page cache in memory.stat."""

    mount: str
    limit: str
    usage: str
    cache_keys: tuple[str, ...]


_CGROUP_V1 = _CgroupLayout(
    "memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)
_CGROUP_V2 = _CgroupLayout("", "memory.max", "memory.current", ("active_file", "inactive_file"))


def get_available_bytes() -> int:
    """Return the minimum of free memory and the headroom under each `ulimit` and cgroup limit."""
    headrooms = [psutil.virtual_memory().available]
    if psutil.LINUX:
        process = psutil.Process()
        usage = process.memory_info()
        for resource, used in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
            limit = process.rlimit(resource)[0]
            if limit != psutil.RLIM_INFINITY:
                headrooms.append(limit - used)
        for directory, layout in _list_cgroups():
            text = _read_text(directory / layout.limit)
            if text.isdigit() and int(text) < _UNLIMITED:
                headrooms.append(int(text) - (_read_cgroup_usage(directory, layout) or usage.rss))
    return max(min(headrooms), 0)


def _list_cgroups() -> Iterator[tuple[Path, _CgroupLayout]]:
    """Yield this process's memory cgroup and all its ancestors, since each limit applies."""
    for line in _read_text(CGROUP_MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            layout = _CGROUP_V1 if controllers else _CGROUP_V2
            path = PurePosixPath(name.lstrip("/"))
            for ancestor in (path, *path.parents):
                yield CGROUP_ROOT / layout.mount / ancestor, layout


def _read_cgroup_usage(directory: Path, layout: _CgroupLayout) -> int:
    """Return the bytes that all processes of a cgroup use, without the reclaimable page cache."""
    statistics = dict(map(str.split, _read_text(directory / "memory.stat").splitlines()))
    cache_bytes = sum(int(statistics.get(key, 0)) for key in layout.cache_keys)
    return max(int(_read_text(directory / layout.usage) or 0) - cache_bytes, 0)


def _read_text(path: Path) -> str:
    # A container mounts only its own part of the hierarchy.
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def format_bytes(byte_count: float) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:.0f} MB"


def check_available_memory(required_bytes: int, job: str, advice: str = "") -> None:
    """Raise `TooLargeError` if `job` cannot fit, before the kernel would kill the process."""
    available_bytes = get_available_bytes()
    if required_bytes > available_bytes:
        raise TooLargeError(
            f"{job} needs {format_bytes(required_bytes)} of memory, "
            f"but {format_bytes(available_bytes)} is free{'; ' + advice if advice else ''}."
        )
