"""
A batch evaluation on a Dask cluster
====================================

Two models are compared on worker processes, and a store lets a second run skip all that is finished.
"""

from pathlib import Path

from dask.distributed import Client

import spectra

if __name__ == "__main__":
    # The scenes are generated and saved, so that the workers read them from files. For real ones, skip this loop.
    for split in ("train", "valid"):
        Path(split).mkdir(exist_ok=True)
        for name, cube in spectra.datasets.generated_scenes(6, split=split, shape=(64, 80)).items():
            spectra.save_cube(cube, f"{split}/{name}.nc")
    train, valid = spectra.open_scenes("train"), spectra.open_scenes("valid")
    camera = spectra.Camera(spectra.open_response("Nikon 5100"), npe=1000)

    # For a cluster that is already running, use Client("tcp://head:8786").
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        models = [spectra.fit(method, train, camera) for method in ("wiener", "root-polynomial")]
        results = spectra.audit(models, valid, store="store")

    spectra.write_report(results, "comparison.html")
    print(results.sam.mean("scene").to_pandas().T.round(3))
    spectra.plot.changes(results.sel(model="Wiener")).savefig("changes.png")
