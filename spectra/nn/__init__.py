"""Reconstruction networks, their checkpoints and their training. This alone needs torch."""

from typing import Any

import lazy_loader

from .._base._checks import require_extra

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    for library in ("torch", "safetensors") if name in __all__ else ():
        require_extra(library, "torch", "a network")
    return _load(name)
