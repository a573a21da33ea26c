"""Build the site with: sphinx-build docs build/html."""

import importlib
import inspect
import shutil
from pathlib import Path

import typer.main
from sphinx_gallery.scrapers import figure_rst

import spectra
from spectra.cli import app

HERE = Path(__file__).parent
GENERATED, WORKPLACE = HERE / "generated", HERE.parent / "build/tutorials"
TUTORIALS = [
    "from_a_photograph_to_spectra",
    "first_cube_to_first_score",
    "why_rgb_cannot_tell_metamers_apart",
    "audit_your_own_network",
    "what_a_lens_encodes",
    "training_with_metamers",
    "designing_a_camera",
    "your_own_training_loop",
    "batch_evaluation_on_a_cluster",
]
MODULES = (
    "spectra",
    *(f"spectra.{name}" for name in ("metrics", "optics", "nn", "studies", "plot", "datasets", "presets")),
)

project, release, copyright = "spectra", spectra.__version__, "the spectra developers"
extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
default_role, myst_heading_anchors = "py:obj", 3
autodoc_typehints, autosummary_generate, numpydoc_show_class_members = "none", False, False
html_theme, html_title, html_show_sourcelink = "pydata_sphinx_theme", "spectra", False
html_theme_options = {"footer_start": ["copyright"], "footer_end": []}
html_sidebars = {"quickstart": [], "changelog": [], "gallery/index": []}


def saved_pictures(_block, variables, configuration):
    """Collect the PNG files that a part of a tutorial saved."""
    files = sorted(WORKPLACE.glob("*.png"), key=lambda file: file.stat().st_mtime_ns)
    targets = [shutil.move(file, next(variables["image_path_iterator"])) for file in files]
    return "".join(figure_rst([target], configuration["src_dir"]) for target in targets)


def tutorial_order(name):
    return TUTORIALS.index(Path(name).stem)


suppress_warnings = ["config.cache"]  # the two functions above cannot be pickled
sphinx_gallery_conf = {
    "examples_dirs": str(WORKPLACE),
    "gallery_dirs": "gallery",
    "filename_pattern": r"\.py$",
    "image_scrapers": (saved_pictures,),
    "within_subsection_order": tutorial_order,
    "download_all_examples": False,
    "capture_repr": (),
    "show_signature": False,
    "write_computation_times": False,
}


def api_page(name):
    module = importlib.import_module(name)
    public = getattr(module, "__all__", None) or [
        key for key, value in vars(module).items() if key[0] != "_" and getattr(value, "__module__", "") == name
    ]
    members = {key: value for key in sorted(public, key=str.lower) if callable(value := getattr(module, key))}
    lines = [name, "=" * len(name), "", f".. automodule:: {name}", "", ".. autosummary::", "   :nosignatures:", ""]
    lines += [f"   {key}" for key in members]
    for key, value in members.items():
        lines += ["", f".. autoclass:: {key}\n   :members:" if inspect.isclass(value) else f".. autofunction:: {key}"]
    return lines


def commands_page():
    lines = ["# Command reference", "", "[Command line](../command-line.md) says what the commands share."]
    for name, command in typer.main.get_command(app).commands.items():
        text, _, rest = inspect.cleandoc(command.help).partition("Example: ")
        example, _, more = rest.partition("\n")
        lines += ["", f"## spectra {name}", "", text, "```sh", example, "```", more, ""]
        lines += ["| Argument | Meaning | Default |", "|---|---|---|"]
        for flag in command.params:
            names = " / ".join(flag.opts + flag.secondary_opts) if flag.opts[0][0] == "-" else flag.name.upper()
            plain = "" if flag.default in (None, False) or not flag.show_default else flag.default
            default = (
                "required" if flag.required else flag.show_default if isinstance(flag.show_default, str) else plain
            )
            lines.append(f"| `{names}` | {flag.help} | {default} |")
    return lines


shutil.rmtree(WORKPLACE, ignore_errors=True)
shutil.copytree(HERE.parent / "tutorials", WORKPLACE)  # they write files where they run
GENERATED.mkdir(exist_ok=True)
for file, lines in {"commands.md": commands_page(), **{f"{name}.rst": api_page(name) for name in MODULES}}.items():
    (GENERATED / file).write_text("\n".join(lines) + "\n", "utf-8")
myst_enable_extensions, smartquotes = [], False  # or --flags would get a dash
