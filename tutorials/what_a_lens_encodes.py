"""
What a lens encodes
===================

A lens blurs each wavelength differently, so the images of a scene and its metamer differ at edges.
"""

import spectra
from spectra import optics

# %%
# The built-in lens is sharp in the green and far from it in the violet. For yours, use
# ``optics.trace_psf(optics.open_lens("lens.zmx"), "400:10:700")``.
lens = optics.double_gauss()
spectra.plot.psf(lens).savefig("psf.png")

# %%
# Its glass, and the size of its spots. These two need the ``optics`` extra.
prescription = optics.double_gauss_lens()
spectra.plot.layout(prescription, [0, 10, 20]).savefig("layout.png")
spectra.plot.spot_sizes(optics.trace_spots(prescription, "400:10:700", field=[0, 10, 20])).savefig("spots.png")

# %%
# Separability is the difference between the two images, in units of the camera's noise. The scene is generated; for a
# real one, use ``spectra.open_cube(path)``.
scene = spectra.datasets.generated_scenes(1)["generated_valid_0"]
camera = spectra.Camera(spectra.open_response("Nikon 5100"), npe=1000)
spectra.plot.separability(optics.separability(scene, camera.replace(psf=lens))).savefig("separability.png")

# %%
# So optics can be compared before any training. They blur the scene too, and are a partial help at best.
others = {"prism": optics.prism_psf(scene.wavelength), "grating": optics.grating_psf(scene.wavelength)}
for name, psf in {"no lens": None, "double Gauss": lens, **others}.items():
    print(f"{name:>12}: {optics.separability(scene, camera.replace(psf=psf)).rms.item():.2f}")
