"""The experiments of Fu et al., and the channel study of Stiebel and Merhof, for any models, scenes and camera."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
