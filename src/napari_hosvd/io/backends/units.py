"""Units of length and time, as OME-Zarr and NRRD spell them."""

from napari_hosvd.errors import InputError

_SI_PREFIXES = {
    "yocto": 1e-24,
    "zepto": 1e-21,
    "atto": 1e-18,
    "femto": 1e-15,
    "pico": 1e-12,
    "nano": 1e-9,
    "micro": 1e-6,
    "milli": 1e-3,
    "centi": 1e-2,
    "deci": 0.1,
    "": 1.0,
    "hecto": 1e2,
    "kilo": 1e3,
    "mega": 1e6,
    "giga": 1e9,
    "tera": 1e12,
    "peta": 1e15,
}
_MM_PER_UNIT = {
    **{
        prefix + spelling: 1000 * factor
        for prefix, factor in _SI_PREFIXES.items()
        for spelling in ("meter", "metre")
    },
    **dict.fromkeys(("micron", "um", "µm", "μm"), 1e-3),
    **dict.fromkeys(("mm", "pixel", ""), 1.0),
    "angstrom": 1e-7,
    "nm": 1e-6,
    "cm": 10.0,
    "m": 1000.0,
    "inch": 25.4,
    "foot": 304.8,
    "yard": 914.4,
}
_SECONDS_PER_UNIT = {
    **{f"{prefix}second": factor for prefix, factor in _SI_PREFIXES.items()},
    "ms": 1e-3,
    "msec": 1e-3,
    "s": 1.0,
    "sec": 1.0,
    "minute": 60,
    "hour": 3600,
    "day": 86400,
}


def convert_to_millimeters(length: float, unit: str | None) -> float:
    """Convert `length`, taking a missing unit for millimetres."""
    if (scale := _MM_PER_UNIT.get((unit or "").lower())) is None:
        raise InputError(f"Its voxel size is in an unknown unit, {unit!r}.")
    return length * scale


def convert_to_seconds(duration: float, unit: str | None) -> float | None:
    """Convert `duration`; return None if `unit` is not one of time."""
    scale = _SECONDS_PER_UNIT.get((unit or "").lower())
    return duration * scale if scale and duration > 0 else None
