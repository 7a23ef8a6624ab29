"""Ship detection for MMRotate and MMDetection.

Importing this package is all the set-up that the plugin needs. The import itself is light, so
that tiling and scoring start at once: each part attaches when the library it extends is loaded.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rsdet_plugins.compat.import_hooks import attach_to_openmmlab
from rsdet_plugins.errors import InputError

if TYPE_CHECKING:
    from rsdet_plugins.api import TestScores, TrainedRun, test, train
    from rsdet_plugins.inference.detector import Detector

__all__ = ["Detector", "InputError", "TestScores", "TrainedRun", "test", "train"]
__version__ = "0.4.1"

attach_to_openmmlab()


def __getattr__(name: str) -> Any:
    """The public names are imported on first use, because they bring in torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "inference.detector" if name == "Detector" else "api"
    import_module("rsdet_plugins.formats.images")  # explains a broken OpenCV; mmcv would not
    return getattr(import_module(f"{__name__}.{module}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
