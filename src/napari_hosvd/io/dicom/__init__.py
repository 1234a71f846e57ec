"""DICOM series, decoded by dcm2niix and verified against their headers."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, submod_attrs={"series": ["list_series"]}
)
