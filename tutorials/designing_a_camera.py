"""
Designing a camera
==================

Find the filters that suit a set of scenes and how many are worth having, and learn optics that encode the spectrum.
"""

import spectra

# %%
# The scenes are generated. Design a real camera on scenes like those that it will see: ``spectra.open_scenes(folder)``.
train, valid = (spectra.datasets.generated_scenes(6, split=split, shape=(80, 96)) for split in ("train", "valid"))

# %%
# Two filters to add to a camera that you have.
nikon = spectra.open_response("Nikon 5100")
extended = spectra.design_filters(train, 5, npe=1000, keep=nikon)
spectra.plot.filters(extended).savefig("extended.png")
for name, response in {"as it is": nikon, "with two more": extended}.items():
    model = spectra.fit("wiener", train, spectra.Camera(response, npe=1000))
    print(f"{name}: RMSE {spectra.evaluate(model, valid).rmse.mean().item():.4f}")

# %%
# A new camera for each number of channels. They share one sensor's pixels, so each further one gains less.
# ``out=`` would write the filters as CSV, with a report.
results = spectra.studies.channel_count(train, valid, npe=1000)
spectra.plot.channel_errors(results).savefig("errors.png")
spectra.plot.filters(results).savefig("filters.png")

# %%
# Optics can encode the spectrum too. ``train_optics`` learns the heights of a diffractive element, a glass plate with
# fine steps, together with a network. This run is tiny; a useful one takes thousands of steps, and the default element.
camera = spectra.Camera(nikon, npe=1000)
plate = spectra.optics.DiffractiveElement([[0] * 24] * 24, feature_size=500, window=13)
model = spectra.nn.train_optics(train, camera, element=plate, steps=10, patch=24)
element = spectra.optics.element_of(model)
element.save("element.csv")
spectra.plot.element(element, model.wavelengths).savefig("element.png")
spectra.plot.psf(model.camera.psf).savefig("psfs.png")

# %%
# Behind the element, a scene and its metamer no longer give the same image. The figure is their difference in units of
# the noise. The price is blur, and the light that the element throws away.
cube = next(iter(valid.values()))
for name, each in {"without the element": camera, "with it": model.camera}.items():
    apart, electrons = spectra.optics.separability(cube, each).rms, each.electrons_at_white(cube.wavelength)
    print(f"{name}: {apart.item():.2f} times the noise, and {electrons:.0f} electrons at white")
