"""Recover spectra from camera images, judge methods that do so, train networks and design cameras."""

import lazy_loader

__version__ = "0.1.0"

# The public names are listed in __init__.pyi and imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
