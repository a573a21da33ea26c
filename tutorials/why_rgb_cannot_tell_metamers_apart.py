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

print(f"largest difference in the image: {abs(camera.capture(scene) - camera.capture(twin)).max().item():.0e}")
spectra.plot.metamer_pair(scene, twin).savefig("pair.png")

# %%
# Any model gives both the same answer, which can be near one at most.
model = spectra.fit("wiener", spectra.datasets.generated_scenes(split="train"), camera)
estimate = model(camera.capture(twin))
spectra.plot.spectra({"scene": scene, "metamer": twin, "estimate of both": estimate}).savefig("spectra.png")

# %%
# Angles obey the triangle inequality, so its mean error on the two is at least half the angle between them.
errors = [spectra.metrics.sam(truth, estimate).item() for truth in (scene, twin)]
print(f"SAM: {errors[0]:.2f} on the scene and {errors[1]:.2f} on its metamer")
print(f"no method can average below {spectra.metrics.sam(scene, twin).item() / 2:.2f}")
