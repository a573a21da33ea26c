"""
Your own training loop
======================

Learn a camera's filters together with your own network and your own loss, in plain PyTorch, and audit the result.
"""

import torch

import spectra

torch.manual_seed(0)

# %%
# The scenes are generated. For real ones, use ``spectra.open_scenes(folder)``. A ``PatchDataset`` gives pairs of an
# image and a cube, and other ones in each epoch.
train = spectra.datasets.generated_scenes(8, split="train", shape=(64, 80))
valid = spectra.datasets.generated_scenes(3, split="valid", shape=(64, 80))
camera = spectra.Camera(spectra.open_response("Nikon 5100"), npe=1000, bits=10)
patches = spectra.nn.PatchDataset(train, camera, patch=16, length=400)
loader = torch.utils.data.DataLoader(patches, batch_size=8)

# %%
# A ``LearnedCamera`` takes the images itself, so that gradients reach its filters. They begin as the Nikon's, and a
# ``Projection`` keeps them between 0 and 1. The noise and the rounding are the camera's.
filters = spectra.nn.Projection(spectra.resample(camera.response, patches.wavelengths), upper=1)
layer = spectra.nn.LearnedCamera(camera, response=filters, wavelengths=patches.wavelengths)


def make_network():
    return torch.nn.Sequential(torch.nn.Conv2d(3, 48, 3, padding=1), torch.nn.GELU(), torch.nn.Conv2d(48, 31, 1))


# %%
# ``Loss`` is a weighted sum of spectra's own metrics. Here a term of our own is added, which prefers smooth spectra.
usual = spectra.nn.Loss(l1=1, sam=0.2)


def loss(estimate, truth):
    return usual(estimate, truth) + estimate.diff(n=2, dim=1).square().mean()


network = make_network()
optimiser = torch.optim.Adam([*network.parameters(), *layer.parameters()], 3e-3)
for _ in range(8):
    for _, cubes in loader:
        optimiser.zero_grad()
        (loss(network(layer(cubes)), cubes) + 0.01 * filters.roughness()).backward()
        optimiser.step()

# %%
# The layer exports an ordinary camera, and ``wrap`` makes an ordinary model of the network.
learned = layer.export()
spectra.plot.filters(learned.response).savefig("filters.png")
model = spectra.nn.wrap(network, learned, wavelengths=patches.wavelengths)


# %%
# Scores may be your own too.
def worst_band(truth, estimate):
    return abs(estimate - truth).mean(("y", "x")).max()


def show_scores(model):
    scores = spectra.evaluate(model, valid, metrics=["sam", "ssim", {"worst band": worst_band}])
    print(", ".join(f"{name} {scores[name].mean().item():.3f}" for name in ("sam", "ssim", "worst band")))


show_scores(model)

# %%
# For a fixed camera, spectra's trainer takes the same pieces, and adds checkpoints, resuming and several GPUs.
fixed = spectra.nn.train(
    train,
    camera,
    network=make_network,
    loss=loss,
    optimiser=lambda weights: torch.optim.Adam(weights, 3e-3),
    steps=400,
    batch=8,
    patch=16,
)
show_scores(fixed)
