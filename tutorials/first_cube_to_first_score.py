"""
First cube to first score
=========================

Look at a scene, photograph it, recover its spectra and score the result.
"""

import spectra

# %%
# A cube is an ``xarray.DataArray`` over ``y``, ``x`` and ``wavelength``. These are generated. For real ones, use
# ``spectra.open_scenes(folder)`` and ``spectra.open_cube(path)``.
train = spectra.datasets.generated_scenes(split="train")
cube = spectra.datasets.generated_scenes(1, split="valid")["generated_valid_0"]
spectra.plot.overview(cube).savefig("cube.png")

# %%
# A camera is a response, with noise and rounding if you like. For yours, use ``spectra.open_response("camera.csv")``.
camera = spectra.Camera(spectra.open_response("Nikon 5100"), npe=1000, bits=8)
image = camera.capture(cube, seed=0)
print(dict(image.sizes))
spectra.plot.filters(camera.response).savefig("response.png")

# %%
# The Wiener estimate is the best linear map from three numbers back to 31, for scenes like those that it was fitted to.
model = spectra.fit("wiener", train, camera)
estimate = model(image)
spectra.plot.spectra({"scene": cube, "estimate": estimate}).savefig("spectra.png")

# %%
# SAM is the angle between the spectra, in radians.
print(spectra.score(cube, estimate)[["mrae", "rmse", "psnr", "sam"]].to_pandas().round(3))
spectra.plot.error_maps(cube, estimate).savefig("errors.png")
