"""
Designing a camera
==================

Find the filters that suit a set of scenes, and how many of them are worth having.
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
