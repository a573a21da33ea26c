"""``spectra compare``."""

import ast
import dataclasses
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import spectra

from . import options as o
from .groups import flag
from .importing import metrics_from, named_or_imported
from .reading import ModelFlags
from .studies import finish, require_apart
from .training import TrainingFlags


def _value(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _with_settings(text: str, name: str) -> tuple[str, dict[str, Any]]:
    """Split ``spectra_net,steps=500`` into its name and its settings."""
    first, *pairs = [text] if Path(text).exists() else text.split(",")
    if not first or not all(pair.partition("=")[2] for pair in pairs):
        raise ValueError(f"--{name} is {text!r}; write any settings after the name, as in NAME,KEY=VALUE,KEY=VALUE")
    return first, {key.strip().replace("-", "_"): _value(value) for key, _, value in (p.partition("=") for p in pairs)}


def _models(texts: list[str], checkpoints: ModelFlags) -> dict[str, tuple[Any, dict[str, Any]]]:
    from ..studies.entries import name_of

    models = {}
    for text in texts:
        source, own = _with_settings(text, "model")
        if (label := str(own.pop("name", name_of(source, own)))) in models:
            raise ValueError(f"two models are called {label!r}; tell them apart, as in --model {source},name=second")
        own |= {key: named_or_imported(own[key]) for key in own.keys() & {"loss", "optimiser"}}
        models[label] = checkpoints.open(source) if o.names_a_model(source) else source, own
    return models


def _cameras(texts: list[str], flags: o.NoisyCameraFlags, saved: dict[str, Any], grid: str | None) -> dict[str, Any]:
    from .._base import _checks

    cameras, fields = {}, {f.name: f for f in dataclasses.fields(flags) if not f.name.endswith("_file")}
    for text in texts:
        name, changes = _with_settings(text, "camera")
        if name in cameras:
            raise ValueError(f"two cameras are called {name!r}; give each --camera a name of its own")
        for key, value in changes.items():
            _checks.one_of(key, fields, f"a setting of --camera {name}")
            kind = str(fields[key].type).partition("<typer")[0]
            changes[key] = Path(str(value)) if "Path" in kind else str(value) if "str |" in kind else value
        cameras[name] = dataclasses.replace(flags, **changes).build_for(saved, grid)
    return cameras


def _conditions(names: list[str], camera: Any) -> dict[str, Any]:
    from .._base import _checks

    known = spectra.default_conditions(camera)
    for name in names:
        _checks.one_of(name, known, "--condition")
    return {name: known[name] for name in ["baseline", *names]}


def compare(
    scenes: Annotated[
        Path, Argument(help="The folder of scenes; with --valid, those to train on.", show_default=False)
    ],
    files: o.SplitFlags,
    flags: o.NoisyCameraFlags,
    checkpoints: ModelFlags,
    training: TrainingFlags,
    cluster: o.ClusterFlags,
    model: Annotated[
        list[str],
        flag(
            None,
            "A method, a network, default (the built-in model), a saved model or package.module:name. Repeat "
            "the flag for each model. "
            "Settings follow the name, as in polynomial,degree=3 or spectra_net,steps=500,name=Short.",
        ),
    ],
    valid: Annotated[
        Path | None, flag("Scenes", "A folder of scenes to score on, instead of cross-validating.")
    ] = None,
    folds: Annotated[int | None, flag("Scenes", "The number of folds for cross-validation.", default="4")] = None,
    group: Annotated[
        list[str] | None,
        flag(
            "Scenes",
            "Similar scenes to keep in the same fold, as in 'face,photo*'. Repeat the flag for each group.",
            default="CAVE's known groups",
        ),
    ] = None,
    camera: Annotated[
        list[str] | None,
        flag(
            "Camera",
            "A camera to compare: a name, then its changes to the camera flags, as in noisy,npe=100. Repeat the "
            "flag for each camera.",
        ),
    ] = None,
    condition: Annotated[
        list[str] | None,
        flag(None, "Also test under this condition of the audit, such as 'JPEG 70'. Repeat the flag for more."),
    ] = None,
    preset: Annotated[str, Option(help=o.PRESET_HELP)] = "full",
    metrics: o.Metrics = f"sam_lit,{o.USUAL_METRICS}",
    protocol: o.Protocol = None,
    seeds: Annotated[int, Option(help="How many times to train each model, each time with another random seed.")] = 1,
    out: Annotated[Path, Option(help="The folder for the report, the tables and the runs.")] = Path("comparison"),
) -> None:
    """Train and score several methods, and write a table for a paper.

    If it stops early, run the same command again to resume.

    Example: spectra compare cave --folds 4 --model wiener --model mixture --out comparison
    """
    from ..models.protocol import describe
    from ..studies.exporting import file_names

    if files.split and folds:
        raise ValueError(f"--folds is {folds}, but --split makes a fixed split; leave one out")
    valid = valid or (scenes if files.split else None)
    train, scored = files.open_part(scenes, "train"), files.open_part(valid, "valid") if valid else None
    models = _models(model, checkpoints)
    saved = {name: each for name, (each, _) in models.items() if describe(each).camera}
    cameras = _cameras(camera or ["the camera"], flags, saved, files.wavelengths)
    first = next(iter(cameras.values()))
    require_apart(out, file_names("compare"))
    with cluster.started():
        results = spectra.studies.compare(
            train,
            first if flags.given and not camera else cameras,  # a dict leaves each saved model its own
            models=models,
            valid=scored,
            folds=folds,
            seeds=seeds,
            conditions=_conditions(condition, first) if condition else None,
            groups=[text.split(",") for text in group] if group else None,
            preset=preset,
            metrics=metrics_from(metrics),
            protocol=protocol,
            training=training.keywords(),
            out=out,
        )
    finish(results, out)
