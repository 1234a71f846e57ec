"""Denoise MRI volumes by one-step and patch-wise HOSVD.

The names in `__init__.pyi` are imported on first use, so that opening a file loads neither torch
nor napari.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
