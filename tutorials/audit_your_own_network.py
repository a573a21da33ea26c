"""
Audit your own network
======================

Train any torch module, and see what it does when the noise, the compression, the lens or the spectra change.
"""

import torch

import spectra

# %%
# The scenes are generated. For real ones, use ``spectra.open_scenes(folder)``.
train = spectra.datasets.generated_scenes(8, split="train", shape=(64, 80))
valid = spectra.datasets.generated_scenes(5, split="valid", shape=(64, 80))
camera = spectra.Camera(spectra.open_response("Nikon 5100"), npe=1000)

# %%
# The module maps (batch, 3, y, x) to (batch, 31, y, x). If yours is trained already, make it a model with
# ``spectra.nn.wrap(module, camera, wavelengths="400:10:700")``. A plain function from image to cube serves too.
torch.manual_seed(0)
network = torch.nn.Sequential(
    torch.nn.Conv2d(3, 32, 3, padding=1),
    torch.nn.ReLU(),
    torch.nn.Conv2d(32, 32, 1),
    torch.nn.ReLU(),
    torch.nn.Conv2d(32, 31, 1),
)
model = spectra.nn.train(train, camera, network=network, valid=valid, steps=1000, patch=24, learning_rate=0.01)
spectra.plot.history(model.history).savefig("history.png")

# %%
# The audit gives it and a Wiener model the same images. The report compares them, and each condition with the baseline.
results = spectra.audit({"mine": model, "Wiener": spectra.fit("wiener", train, camera)}, valid)
spectra.write_report(results, "audit.html")
print(results.sam.mean("scene").to_pandas().T.round(3))
spectra.plot.changes(results.sel(model="mine")).savefig("changes.png")
