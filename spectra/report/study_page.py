"""What a study's report says."""

import json
from pathlib import Path

import xarray as xr

from .. import plot
from ..evaluation.judging import judging_first
from ..evaluation.significance import FEWEST_FOLDS
from ..evaluation.study_tables import study_of, tables
from ..evaluation.summary import FEWEST_FOR_INTERVAL
from ..io.files import PathLike
from ..scoring.own_metrics import label_of
from .answers import answer
from .methods import budgets, methods_paragraph, table_notes
from .pages import data_url, write_page
from .sections import terms
from .tables import Table, as_table
from .verdict import GENERATED, counted, listed

TOPICS = {
    "less_data": ("Less data", "What is lost by training on a share of the scenes? If little, they repeat each other."),
    "unseen_images": ("Unseen images", "What do noise, compression and a lens that training did not have cost?"),
    "across_datasets": ("Across datasets", "What does a model that is trained on one dataset score on the others?"),
    "other_camera": ("Another camera", "What does another response, light, focus or place in the field cost?"),
    "metamer_validation": (
        "Validation on metamers",
        "What do ordinary models score on other spectra of the same colour?",
    ),
    "metamer_training": ("Training with metamers", "Does training on metamers help, and does it carry over to others?"),
    "aberration_advantage": (
        "The aberration advantage",
        "How much does a lens help a model that is trained through it?",
    ),
    "natural_metamers": ("Natural metamers", "Which places in a scene have one colour and different spectra?"),
    "compare": ("Methods compared", "Which method is best, and which others are not significantly worse?"),
    "channel_count": ("How many channels?", "What does each further channel gain, with filters designed for it?"),
}
_TABLES = {
    "scores": "Scores",
    "differences": "Each pair of models",
    "clipping": "How far clipping moves a metamer's colour",
    "pairs": "The most different pairs",
    "shares": "Places with a twin of their colour, more than 0.1 rad away in spectrum",
}
_CAPTIONS = {
    "scores": "The mean over scenes and seeds, with any 95 % interval over the seeds.",
    "ranks": "Mean scores. The diamond is the best, hollow dots are significantly worse, and filled dots are not. "
    "Each bar is as long as the 95 % interval of the gap to the best, before the correction for the number of tests.",
    "scenes": "Each scene's score, averaged over the seeds.",
    "curves": "Validation during training, averaged over the seeds.",
    "errors": "The error against the number of channels. Each thin line is one scene.",
    "filters": "Each camera's filters.",
    "twins": "The pairs of one scene, with what the models make of them. The angles are between the two spectra.",
    "pair": "One scene beside its metamer: in colour, and in a band where they differ.",
    "spectra": "Spectra at the numbered points. The estimate is made from the scene's image.",
    "bands": "Single bands, with one grey scale in each column.",
    "separability": "How far the lens sets the image of that scene apart from its metamer's, in units of the noise.",
}


def _cautions_of_a_comparison(results: xr.Dataset) -> list[str]:
    attrs, folds, notes = results.attrs, len(set(results.fold.values)), []
    if 1 < folds < FEWEST_FOLDS:
        notes.append(f"With {folds} folds only very large differences can be shown. Use {FEWEST_FOLDS} or more.")
    if attrs["steps"] and folds == 1 and results.sizes["seed"] == 1:
        notes.append("With one seed the tests cannot allow for chance in training. Use three or more.")
    if ready := [name for name in json.loads(attrs["ready"]) if name in results.model.values]:
        notes.append(
            f"No training was repeated for {listed(ready)}, so the tests cannot allow for chance in training there."
        )
    if related := json.loads(attrs["related"]):
        notes.append(f"Training scenes share objects or a person with {listed(related)}, which flatters the models.")
    if attrs["unreliable_mrae"] and "mrae" in results:
        notes.append("Do not trust MRAE. It divides by the truth, and true values near zero rule it here.")
    return notes


def cautions(results: xr.Dataset) -> list[str]:
    """Return what a reader must know before trusting a study's numbers."""
    attrs, count = results.attrs, results.sizes["scene"]
    notes = [f"Scene “{name}” was left out: {why}" for name, why in json.loads(attrs["failed"]).items()]
    notes += [GENERATED] * bool(attrs["generated_scenes"])
    if count < FEWEST_FOR_INTERVAL:
        notes.append(f"These figures rest on {counted(count, 'validation scene')}: too few to rank methods by.")
    if attrs["study"] == "compare":
        return notes + _cautions_of_a_comparison(results)
    if attrs.get("steps") and results.sizes.get("seed") == 1:
        notes.append("With one seed there are no intervals, and a small difference may be the luck of training.")
    if "mrae" in results and attrs["study"].startswith(("metamer", "aberration")):
        notes.append("Metamers have values at or near zero, which MRAE divides by. Judge by SAM and RMSE.")
    if attrs["study"] == "aberration_advantage":
        notes.append("A lens is a partial help against metamers. It does not resolve them.")
    return notes


def setup(results: xr.Dataset) -> dict[str, str]:
    """Return the circumstances of a study."""
    attrs, cameras = results.attrs, json.loads(results.attrs.get("cameras", "{}"))
    facts = {"Camera": "; ".join(dict.fromkeys(cameras.values())), "Light": attrs["light"]}
    if attrs["study"] == "compare" and len(set(cameras.values())) > 1:
        facts["Camera"] = "; ".join(f"{model}: {camera}" for model, camera in cameras.items())
    if "method" in attrs:
        light = "share the light of three" if attrs["shared_light"] else "each have their own light"
        facts["Filters"] = f"{attrs['method']} design"
        ideal = f"each pixel sees every channel, and the channels {light}"
        if "mosaic" in results:
            facts["Sensor"] = "a mosaic, in which each pixel sees one channel"
            alone = ". Each pixel is decoded alone, so in dim light a mosaic, whose window averages noise, can win"
            facts["Ideal sensor"] = ideal + alone * (attrs["method"] == "closed-form")
            facts["RGB camera"] = f"{attrs['rgb']}, with a Bayer mosaic and a Wiener filter" if "rgb" in attrs else ""
        else:
            facts["Sensor"] = f"ideal: {ideal}"
    else:
        facts["Models"] = ", ".join(results.model.values.ravel())
        facts["Seeds"] = ", ".join(map(str, results.seed.values.ravel()))
    facts["Training"] = budgets(results)
    facts["Training scenes"] = ", ".join(json.loads(attrs.get("training_scenes", "[]")))
    scenes = results.scene.to_series().astype(str)
    folds = scenes.groupby(results.fold.values if "fold" in results.coords else lambda _: 0).agg(", ".join)
    facts |= {f"Fold {fold}" if len(folds) > 1 else "Validation scenes": names for fold, names in folds.items()}
    if "group" in results.coords:
        facts["Groups"] = "; ".join(", ".join(own) for _, own in scenes.groupby(results.group.values) if len(own) > 1)
    if "separability" in results and attrs["study"] == "aberration_advantage":
        facts["Separability"] = f"{float(results.separability.mean()):.2g} times the noise, through the lens"
    facts["Pictured"] = ", ".join(attrs[key] for key in ("preview_scene", "preview_model") if key in attrs)
    facts["Settings"] = (
        f"{attrs['preset']} preset, {attrs.get('protocol', 'default')} scores, spectra {attrs['version']}"
    )
    return {label: text for label, text in facts.items() if text}


def shown_tables(results: xr.Dataset) -> dict[str, Table]:
    """Return a study's tables with the scores that decide in front, where a narrow screen shows them."""
    return {
        name: as_table(frame).led_by(map(label_of, judging_first(results))) for name, frame in tables(results).items()
    }


def write_study_report(results: xr.Dataset, path: PathLike) -> Path:
    """Write a study's answer, pictures and tables as one page."""
    title, question = TOPICS[study := study_of(results)]
    notes = table_notes(results) if study == "compare" else {}
    return write_page(
        "study.html",
        path,
        title=title,
        subtitle=question,
        answer=answer(results),
        cautions=cautions(results),
        terms=terms(results),
        setup=setup(results),
        tables=[(_TABLES[name], notes.get(name), table) for name, table in shown_tables(results).items()],
        pictures=[(data_url(figure), _CAPTIONS[name]) for name, figure in plot.study_figures(results).items()],
        methods=methods_paragraph(results) if study == "compare" else "",
    )
