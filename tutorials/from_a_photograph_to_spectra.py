"""
From a photograph to spectra
============================

Estimate the spectrum of every pixel, with error bars and with nothing to train.

For a photograph of your own, ``spectra reconstruct photo.dng --white X,Y`` does all of this. Here the scene is
generated and its photograph is simulated, so that we can compare the estimate with the truth.
"""

import matplotlib.pyplot as plt

import spectra

# %%
# We lay a white card in a corner of the scene, and photograph it under a tungsten lamp, a little underexposed.
scene = spectra.datasets.generated_scenes(1)["generated_valid_0"].copy()
scene[:16, :16] = 0.9
camera = spectra.Camera(spectra.open_response("Nikon 5100"), illuminant="3000K", npe=2000)
photo = 0.6 * camera.capture(scene, seed=0).values

# %%
# ``reconstruct`` is told only the camera's name and where the card is. With a RAW file you would pass its path, and
# leave out the camera. The result says what it worked out, and what it had to assume.
found = spectra.reconstruct(photo, camera="Nikon 5100", white=(8, 8))
print(f"Light: {found.attrs['light']}. Scale: {found.attrs['scale']}.")
print(found.attrs["assumptions"])

# %%
# The truth should lie within 1.645 standard deviations of the mean nine times in ten. The bands are widest at the ends
# of the spectrum, where the camera sees least.
figure, (picture, chart) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
picture.imshow(spectra.to_srgb(found["mean"]))
for colour, (x, y) in {"C0": (40, 60), "C1": (110, 40), "C2": (100, 120)}.items():
    mean, margin = found["mean"][y, x], 1.645 * found["std"][y, x]
    picture.plot(x, y, "o", color=colour, markeredgecolor="white")
    chart.fill_between(found.wavelength, (mean - margin).clip(0), mean + margin, color=colour, alpha=0.2, linewidth=0)
    chart.plot(found.wavelength, mean, colour, scene.wavelength, scene[y, x], colour + "--")
chart.set(xlabel="Wavelength (nm)", ylabel="Reflectance", title="Estimates, and the truth dashed")
figure.savefig("estimates.png")

# %%
# Generated spectra are mixed from measured paints much like those that the model learned from, so this is an easy test.
inside = abs(found["mean"] - scene) < 1.645 * found["std"]
print(f"{float(inside.mean()):.0%} of the samples lie inside their 90 % intervals.")

# %%
# The file holds the mean and the standard deviation. Open the page in a browser, and click on the picture.
spectra.save_cube(found, "photo.nc")
spectra.write_report(found, "photo.html")
