"""
Training with metamers
======================

Metamers in training make a network less wrong about them, and more wrong about ordinary scenes.
"""

import spectra

# %%
# The scenes are generated. For real ones, use ``spectra.open_scenes(folder)``.
train = spectra.datasets.generated_scenes(8, split="train", shape=(64, 80))
valid = spectra.datasets.generated_scenes(3, split="valid", shape=(64, 80))
camera = spectra.Camera(spectra.open_response("Nikon 5100"), npe=1000)

# %%
# Metamers are made for each batch, so one keyword is enough. These runs are very short; real ones are far longer.
short = {"steps": 150, "batch": 8, "patch": 32}
model = spectra.nn.train(train, camera, metamers="fixed", **short)

scene = valid["generated_valid_0"]
cubes = {"scene": scene, "metamer": spectra.metamer(scene, camera), "estimate": model(camera.capture(scene, seed=0))}
spectra.plot.spectra(cubes).savefig("spectra.png")

# %%
# The study trains in five ways, and validates each on the originals and on three kinds of metamer.
# ``spectra.studies.aberration_advantage`` does the same with and without a lens.
results = spectra.studies.metamer_training(train, valid, camera, models="wiener_plus", training=short)
spectra.plot.study(results).savefig("study.png")
