"""
Why RGB cannot tell metamers apart
==================================

Two scenes with very different spectra give one image, so no method can be right about both.
"""

import spectra

# %%
# The scene is generated. For a real one, use ``spectra.open_cube(path)``.
scene = spectra.datasets.generated_scenes(1)["generated_valid_0"]
camera = spectra.Camera(spectra.open_response("Nikon 5100"))
twin = spectra.metamer(scene, camera, alpha=-1, upper=1)

print(f"angle between the spectra: {spectra.metrics.sam(scene, twin).item():.2f} rad")
print(f"largest difference in the image: {abs(camera.capture(scene) - camera.capture(twin)).max().item():.0e}")
spectra.plot.spectra({"scene": scene, "metamer": twin}).savefig("spectra.png")

# %%
# A lens that blurs each wavelength differently leaves a trace of the spectrum at edges.
with_lens = camera.replace(psf=spectra.optics.double_gauss())
print(f"through a chromatic lens: {abs(with_lens.capture(scene) - with_lens.capture(twin)).max().item():.2f}")
