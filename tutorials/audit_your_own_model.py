"""
Audit your own model
====================

A model is any function from an image to a cube. This one looks each pixel up among the training pixels.
"""

import numpy as np
from scipy.spatial import KDTree

import spectra

# %%
# The scenes are generated. For real ones, use ``spectra.open_scenes(folder)``.
train = spectra.datasets.generated_scenes(4, split="train", shape=(64, 80))
valid = spectra.datasets.generated_scenes(5, split="valid", shape=(64, 80))
camera = spectra.Camera(spectra.open_response("Nikon 5100"), illuminant="D65", npe=1000)

# %%
# Remember the spectrum behind every training colour.
images = [camera.capture(cube, seed=seed) for seed, cube in enumerate(train.values())]
colours = KDTree(np.concatenate([image.values.reshape(-1, 3) for image in images]))
known_spectra = np.concatenate([cube.values.reshape(-1, 31) for cube in train.values()])


def nearest_colour(image):
    return known_spectra[colours.query(image.values)[1]]


# %%
# The report compares each condition with the baseline.
results = spectra.audit(nearest_colour, valid, camera)
spectra.write_report(results, "nearest_colour.html")
print(results.sam.mean("scene").to_series().round(3))
