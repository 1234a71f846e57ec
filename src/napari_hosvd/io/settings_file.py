"""Settings as a JSON file, which the denoise widget saves and the commands read."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from napari_hosvd.errors import InputError
from napari_hosvd.io.atomic import write_atomically
from napari_hosvd.typing import PathLike

MAX_BYTES = 1_000_000


def write_settings(path: PathLike, values: Mapping[str, Any]) -> None:
    """Save the result of `Settings.to_dict`."""
    text = json.dumps(dict(values), indent=2, default=float)
    with write_atomically(path) as staged_path:
        staged_path.write_text(text + "\n", encoding="utf-8")


def read_settings(path: PathLike) -> dict[str, Any]:
    """Return the argument of `Settings.from_dict`, which validates the names and the values."""
    try:
        with Path(path).open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES // 10**6} MB")
        values = json.loads(content, object_pairs_hook=_check_unique_names)
        if not isinstance(values, dict):
            raise ValueError('it must hold one object, such as {"method": "patch"}')
    except (OSError, ValueError, RecursionError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"The settings file '{path}' cannot be read as JSON: {cause}.") from None
    return {name: value for name, value in values.items() if value is not None}


def _check_unique_names(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    for name, value in pairs:
        if values[name] is not value and values[name] != value:
            raise ValueError(f"it gives {name!r} two different values")
    return values
