"""What a study's report says."""

import json
from pathlib import Path

import xarray as xr

from .. import plot
from ..evaluation.study_tables import study_of, tables
from ..evaluation.summary import FEWEST_FOR_INTERVAL
from ..io.files import PathLike
from .pages import data_url, write_page
from .tables import as_text
from .verdict import GENERATED, counted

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
    "channel_count": ("How many channels?", "What does each further channel gain, with filters designed for it?"),
}
_TABLES = {
    "scores": "Scores",
    "clipping": "How far clipping moves a metamer's colour",
    "pairs": "The most different pairs",
    "shares": "Places with a twin of their colour, more than 0.1 rad away in spectrum",
}
_CAPTIONS = {
    "scores": "The mean over scenes and seeds, with any 95 % interval over the seeds.",
    "curves": "Validation during training, averaged over the seeds.",
    "errors": "The error against the number of channels. Each thin line is one scene.",
    "filters": "Each camera's filters.",
    "twins": "The pairs of one scene, with what the models make of them. The angles are between the two spectra.",
    "pair": "One scene beside its metamer: in colour, and in a band where they differ.",
    "spectra": "Spectra at the numbered points. The estimate is made from the scene's image.",
    "bands": "Single bands, with one grey scale in each column.",
    "separability": "How far the lens sets the image of that scene apart from its metamer's, in units of the noise.",
}


def cautions(results: xr.Dataset) -> list[str]:
    """Return what a reader must know before trusting a study's numbers."""
    attrs, count = results.attrs, results.sizes["scene"]
    notes = [f"Scene “{name}” was left out: {why}" for name, why in json.loads(attrs["failed"]).items()]
    notes += [GENERATED] * bool(attrs["generated_scenes"])
    if count < FEWEST_FOR_INTERVAL:
        notes.append(f"These figures rest on {counted(count, 'validation scene')}: too few to rank methods by.")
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
    if "method" in attrs:
        light = "share the light of three" if attrs["shared_light"] else "each have their own light"
        facts["Filters"] = f"{attrs['method']} design; the channels {light}"
    else:
        facts["Models"] = ", ".join(results.model.values.ravel())
        facts["Seeds"] = ", ".join(map(str, results.seed.values.ravel()))
    facts["Training"] = f"{attrs['steps']:,} steps for networks" if attrs.get("steps") else ""
    if "separability" in results and attrs["study"] == "aberration_advantage":
        facts["Separability"] = f"{float(results.separability.mean()):.2g} times the noise, through the lens"
    facts["Pictured"] = ", ".join(attrs[key] for key in ("preview_scene", "preview_model") if key in attrs)
    facts["Settings"] = (
        f"{attrs['preset']} preset, {attrs.get('protocol', 'default')} scores, spectra {attrs['version']}"
    )
    return {label: text for label, text in facts.items() if text}


def write_study_report(results: xr.Dataset, path: PathLike) -> Path:
    """Write a study's tables and pictures as one page."""
    title, question = TOPICS[study_of(results)]
    figures = plot.study_figures(results)
    return write_page(
        "study.html",
        path,
        title=title,
        question=question,
        cautions=cautions(results),
        setup=setup(results),
        tables={_TABLES[name]: as_text(table) for name, table in tables(results).items()},
        pictures=[(data_url(figure), _CAPTIONS[name]) for name, figure in figures.items()],
    )
