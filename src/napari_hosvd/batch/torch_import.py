"""The import of torch, which dominates the run time of a command on one scan."""

import gc
import sys
from importlib import import_module


def import_denoiser() -> None:
    """Import the denoiser and torch with the garbage collector disabled.

    Their objects live until the process exits, so traversing them would never free anything.
    """
    if "torch" in sys.modules:
        return
    gc.disable()
    try:
        import_module("napari_hosvd.core.denoiser")
    finally:
        gc.freeze()
        gc.enable()
