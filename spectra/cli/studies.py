"""``spectra study`` and ``spectra design``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import spectra

from . import options as o
from .elements import ElementFlags, camera_for_element, design_element
from .groups import flag, given_in
from .importing import metrics_from, named_or_imported
from .outputs import refuse_among, refuse_overwriting
from .reading import CurveFlags, ModelFlags
from .training import NETWORK_FLAGS, TrainingFlags

STUDIES = (
    "less-data",
    "unseen-images",
    "across-datasets",
    "metamer-validation",
    "metamer-training",
    "aberration-advantage",
    "other-camera",
    "natural-metamers",
)


def finish(results: Any, out: Path) -> None:
    """Print a study, and end with the status that says whether any scenes failed."""
    from ..report.terminal import print_study

    print_study(results)
    print(f"\nReport: {out / results.attrs['study']}.html, beside its tables and results")
    if results.attrs["failed"] != "{}":
        raise Exit(o.SOME_SCENES_FAILED)


def require_apart(out: Path, names: list[str]) -> None:
    """Refuse a folder in which a study's files would replace its inputs, or lie among its scenes."""
    refuse_overwriting(out / name for name in names)
    refuse_among(out, "have the results among its scenes")


def _generated(files: o.SplitFlags) -> list[Any]:
    grid = files.wavelengths or "400:10:700"
    return [spectra.datasets.generated_scenes(4, split=split, wavelengths=grid) for split in ("train", "valid")]


def _sets(files: o.SplitFlags, train: Path | None, valid: Path | None) -> list[Any]:
    if not (train or valid):
        print("No scenes were given, so this uses generated ones.")
        return _generated(files)
    paths = {"train": train, "valid": valid or (train if files.split else None)}
    return [files.open_part(path, part) if path else None for part, path in paths.items()]


def _datasets(first: dict[str, Any], others: list[str], files: o.SplitFlags) -> dict[str, Any]:
    for text in others:
        name, _, folder = text.partition("=")
        if not folder or name in first:
            raise ValueError(f"--dataset is {text!r}; write it as NAME=FOLDER, with a name of its own")
        first[name] = [files.open(Path(folder), split=split) for split in ("train", "valid")]
    return first if others else first | {"generated": _generated(files)}


def study(
    name: Annotated[str, Argument(help=", ".join(STUDIES) + ".", show_default=False)],
    files: o.SplitFlags,
    flags: o.NoisyCameraFlags,
    checkpoints: ModelFlags,
    training: TrainingFlags,
    cluster: o.ClusterFlags,
    train: Annotated[Path | None, flag("Scenes", "The folder to train on.", default="generated scenes")] = None,
    valid: Annotated[
        Path | None, flag("Scenes", "The folder to validate on. With --split, it defaults to the --train dataset.")
    ] = None,
    dataset: Annotated[
        list[str] | None,
        flag("Scenes", "Another dataset for the across-datasets study, as NAME=FOLDER.", default="generated"),
    ] = None,
    model: Annotated[
        list[str] | None,
        flag(
            None,
            "A method, a network, a saved model or package.module:name. Repeat the flag for more.",
            default="wiener, spectra_net",
        ),
    ] = None,
    preset: Annotated[str, Option(help=o.PRESET_HELP)] = "quick",
    metrics: o.Metrics = o.USUAL_METRICS,
    seeds: Annotated[
        int, Option(help="How many random seeds to train with. Two or more give confidence intervals.")
    ] = 1,
    out: Annotated[Path, Option(help="The folder for the report, the tables and the runs.")] = Path("study"),
) -> None:
    """Repeat an experiment of Fu et al. on the limits of spectral reconstruction.

    If it stops early, run the same command again to resume.

    Example: spectra study metamer-training --train cave/train --valid cave/valid --wavelengths 400:10:700
    """
    from .._base import _checks
    from ..studies.exporting import file_names

    _checks.one_of(name := name.replace("_", "-"), STUDIES, "the study")
    if dataset and name != "across-datasets":
        raise ValueError(f"--dataset is for across-datasets, not for {name}; leave it out")
    sets = _sets(files, train, valid)
    if sets[1] is None:
        raise ValueError("there are no scenes to validate on; add --valid, or --split for a whole dataset")
    saved = {path: checkpoints.open(path) for path in filter(o.names_a_model, model or ())}
    camera = flags.build_for(saved, files.wavelengths)
    if name == "across-datasets":
        if not train and (valid or not dataset):
            raise ValueError("across-datasets needs real scenes beside the generated ones; add --train and --valid")
        first = train.resolve().parent.name if train and valid else str(train or "generated")
        sets = [_datasets({first: sets}, dataset or [], files)]
    require_apart(out, file_names(function := name.replace("-", "_")))
    models = {text: saved.get(text, text) for text in model} if model else None
    options: dict[str, Any] = {"preset": preset, "seeds": seeds, "training": training.keywords(), "out": out}
    if metrics != o.USUAL_METRICS:  # natural-metamers takes none
        options["metrics"] = metrics_from(metrics)
    with cluster.started():
        run = getattr(spectra.studies, function)
        results = run(*sets, camera, models=models, **options)
    finish(results, out)


def _counts(text: str) -> list[int]:
    try:
        first, dash, last = text.replace(":", "-").partition("-")
        return list(range(int(first), min(int(last), 10_001) + 1)) if dash else [int(part) for part in text.split(",")]
    except ValueError:
        raise ValueError(f"--channels is {text!r}; write it as 5, as 3,5,7 or as 2-9") from None


def design(
    files: o.SplitFlags,
    training: TrainingFlags,
    cluster: o.ClusterFlags,
    illuminant_file: CurveFlags,
    efficiency_file: CurveFlags,
    keep_file: CurveFlags,
    catalogue_file: CurveFlags,
    element: ElementFlags,
    train: Annotated[Path | None, Argument(help="The scenes to design for.", show_default="generated scenes")] = None,
    valid: Annotated[
        Path | None, flag("Scenes", "The scenes to score on.", default="a third of the given scenes")
    ] = None,
    out: Annotated[Path, Option(help="The folder for the report, the tables and the filters.")] = Path("design"),
    channels: Annotated[
        str | None,
        flag(
            None, "The numbers of channels to try: 5, or 3,5,7, or 2-9.", default="2-9, or up to six more than --keep"
        ),
    ] = None,
    method: Annotated[
        str | None,
        flag(
            None,
            "closed-form optimises the filters for a linear (Wiener) estimate; joint learns them together with "
            "a network; optics learns a diffractive element for the camera of --rgb or --keep.",
            default="closed-form",
        ),
    ] = None,
    preset: Annotated[
        str | None, flag(None, "Pass paper to learn the filters with a network as Stiebel and Merhof did.")
    ] = None,
    network: Annotated[
        str | None,
        flag(
            "Training",
            "The network for --method joint: a name, or package.module:name.",
            *NETWORK_FLAGS,
            default="wiener_plus",
        ),
    ] = None,
    sensor: Annotated[
        str | None,
        flag(
            "Camera", "mosaic (each pixel sees one channel) or ideal (each pixel sees every channel).", default="mosaic"
        ),
    ] = None,
    rgb: Annotated[
        str | None, flag("Camera", "The real RGB camera to compare the designs with.", default="Nikon 5100")
    ] = None,
    npe: Annotated[float | None, flag("Camera", o.NPE_HELP, default="1000")] = None,
    shared_light: Annotated[
        bool,
        flag("Camera", "On an ideal sensor, divide the light of three channels among all the channels.", default=True),
    ] = True,
    read_noise: Annotated[float, flag("Camera", o.READ_NOISE_HELP)] = 0.0,
    illuminant: Annotated[str | None, flag("Camera", o.ILLUMINANT_HELP)] = None,
    efficiency: Annotated[
        Path | None, flag("Closed form", "A file with the quantum efficiency of the sensor without filters.")
    ] = None,
    keep: Annotated[
        str | None,
        flag("Closed form", "Keep the channels of this camera (a name or a file), and design more to add to them."),
    ] = None,
    catalogue: Annotated[
        Path | None, flag("Closed form", "A file of real filters' transmittance curves to choose from.")
    ] = None,
    extend_response: Annotated[
        bool, flag("Closed form", "Treat these curves as zero outside their measured wavelengths.", "--extend-response")
    ] = False,
    colour_weight: Annotated[
        float | None, flag("Closed form", "The weight of colour error against spectral error, from 0 to 1.")
    ] = None,
    seed: o.Seed = 0,
) -> None:
    """Design a camera's filters for each number of channels, or learn its optics, and score the result.

    Example: spectra design cave/train --valid cave/valid --wavelengths 400:10:700 --channels 2-9
    """
    from ..studies.exporting import file_names

    closed: dict[str, Any] = {}
    for key, path, how in (
        ("efficiency", efficiency, efficiency_file),
        ("keep", keep, keep_file),
        ("catalogue", catalogue, catalogue_file),
    ):
        if path:
            curves = how.response(path, key)
            closed[key] = spectra.extend_response(curves) if extend_response else curves
        else:
            how.require_unused(key)
    closed |= {} if colour_weight is None else {"colour_weight": colour_weight}
    joint: dict[str, Any] = training.keywords() | ({"network": named_or_imported(network)} if network else {})
    if method == "optics":
        unused = closed | {"keep": None, "channels": channels, "preset": preset} | given_in(cluster)
        light = {"npe": npe, "read_noise": read_noise, "illuminant": illuminant_file.light(illuminant)}
        camera = camera_for_element(closed.get("keep"), rgb, sensor, light, unused)
        design_element(_sets(files, train, valid), camera, out, seed=seed, **element.keywords() | joint)
        return
    for name in given_in(element):
        raise ValueError(f"--{name.replace('_', '-')} is for --method optics; add that, or drop it")
    is_joint = method == "joint" or (bool(preset) and not method)
    other_method, misplaced = ("closed-form", closed) if is_joint else ("joint", joint)
    if misplaced:
        raise ValueError(f"--{next(iter(misplaced)).replace('_', '-')} is for --method {other_method}; drop one")
    counts = _counts("2-9" if channels is None else channels)
    if keep and channels is None:
        counts = [closed["keep"].sizes["channel"] + added for added in range(1, 7)]
    sets = _sets(files, train, valid)
    require_apart(out, file_names("channel_count", counts, transmittances=bool(efficiency)))
    options: dict[str, Any] = closed | joint | {"method": method, "preset": preset, "sensor": sensor, "rgb": rgb}
    with cluster.started():
        results = spectra.studies.channel_count(
            *sets,
            channels=counts,
            npe=npe,
            shared_light=shared_light,
            read_noise=read_noise,
            illuminant=illuminant_file.light(illuminant),
            seed=seed,
            out=out,
            **options,
        )
    finish(results, out)
