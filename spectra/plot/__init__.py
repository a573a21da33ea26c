"""Pictures of cubes, lenses and results.

Each function returns a Matplotlib figure that pyplot does not know of. Save it with ``figure.savefig``, or pass
``figure=plt.figure()`` to draw in a window or notebook.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
