"""Imports, layers, the compiled cache, threads and forks, and the examples in the docs."""

import ast
import graphlib
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import spectra

ROOT = Path(__file__).parents[1]

LAYERS = [
    {"_dispatch"},
    {"_base"},
    {"_kernels"},
    {"cubes"},
    {"camera", "scoring", "metrics"},
    {"_scenes"},
    {"io", "datasets", "optics"},
    {"models", "presets"},
    {"evaluation", "design"},
    {"nn"},
    {"model_files"},
    {"plot"},
    {"report"},
    {"studies"},
    {"cli", "__main__"},
]
ONLY_IN = {
    "numba": {"_dispatch"},
    "llvmlite": {"_dispatch"},
    "colour": {"cubes"},
    "optiland": {"optics"},
    "torch": {"nn", "_dispatch"},
    "safetensors": {"nn"},
    "cupy": {"_dispatch"},
    "cupyx": {"_dispatch"},
    "distributed": {"_dispatch"},
    "dask": {"_dispatch"},
}


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def imported_by(path):
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_imports_point_downwards():
    height = {name: level for level, names in enumerate(LAYERS) for name in names} | {"__version__": 0}
    for path in set((ROOT / "spectra").rglob("*.py")) - {ROOT / "spectra/__init__.py"}:
        own = Path(path.relative_to(ROOT).parts[1]).stem
        for top, *rest in (name.split(".") for name in imported_by(path)):
            assert own in ONLY_IN.get(top, {own}), f"{path} imports {top}"
            if top == "spectra" and rest:
                assert height[rest[0]] <= height[own], f"{path} imports {rest[0]}"


def test_no_import_cycles():
    """Imports inside functions count too. A package's own `__init__` is lazy, and so imports none of its modules."""
    paths = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in (ROOT / "spectra").rglob("*.py")}
    graph = {
        module: {name if name in paths else name.rpartition(".")[0] for name in imported_by(path)} & paths.keys()
        for module, path in paths.items()
    }
    assert "spectra.camera.stages.noise" in graph["spectra.camera.camera"]
    graphlib.TopologicalSorter(graph).prepare()


def test_no_private_module_lies_loose():
    assert {path.name for path in (ROOT / "spectra").glob("_*.py")} == {"__init__.py", "__main__.py"}


def test_mypy_rejects_a_cameras_wrong_arguments():
    calls = ["Camera([[1.0]], boundary='wrap')", "Camera([[1.0]], boundary='nonsense')", "Camera('not a response')"]
    code = "\n".join(["from spectra import Camera", *calls])
    # Other libraries are not followed, which would take most of a minute.
    options = "--config-file=", "--no-site-packages", "--follow-imports=silent", f"--cache-dir={os.devnull}"
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *options, "-c", code], cwd=ROOT, capture_output=True, text=True
    )
    assert re.findall(r":(\d): error: .*\[([\w-]+)\]", done.stdout) == [("3", "arg-type"), ("4", "arg-type")], done


def test_import_loads_nothing_heavy():
    loaded = set(python("import sys, spectra; print(*sys.modules)").split())
    assert not loaded & {"torch", "numba", "matplotlib", "colour", "numpy", "xarray"}


@pytest.mark.slow
def test_colour_science_changes_no_settings():
    python(
        "import numpy, spectra; before = numpy.get_printoptions(); spectra.open_response('CIE 1931');"
        "assert numpy.get_printoptions() == before"
    )


@pytest.mark.slow
def test_threads_that_need_colour_science_at_once_hide_no_warnings():
    python(
        "import warnings, concurrent.futures as futures; from spectra.cubes._tables import _colour;"
        "before = list(warnings.filters); pool = futures.ThreadPoolExecutor(2);"
        "[job.result() for job in [pool.submit(_colour), pool.submit(_colour)]];"
        "assert warnings.filters == before"
    )


def public(module):
    for name in module.__all__:
        yield (value := getattr(module, name))
        if module is spectra and hasattr(value, "__path__") and hasattr(value, "__all__"):
            yield from filter(callable, public(value))


@pytest.mark.parametrize("value", list(public(spectra)), ids=lambda value: value.__name__)
def test_public_names_have_examples(value):
    assert ">>>" in value.__doc__ if callable(value) else value.__doc__


@pytest.mark.slow
def test_compiled_code_is_cached_on_disk(tmp_path):
    code = "import numpy, spectra; spectra.project(numpy.ones(3), numpy.ones((3, 1)))"
    settings = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
    assert "data saved" in python(code, **settings)
    second = python(code, **settings)
    assert "data loaded" in second
    assert "data saved" not in second


@pytest.mark.slow
def test_runs_where_no_cache_can_be_written():
    code = "import numpy, spectra; print(spectra.project(numpy.ones(3), numpy.ones((3, 1))))"
    assert python(code, NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator", NUMBA_CACHE_DIR="") == "[3.]\n"


@pytest.mark.slow
def test_safe_in_threads_and_forked_workers():
    python("""
import concurrent.futures, multiprocessing, numpy, spectra
cube = numpy.random.default_rng(0).random((300, 300, 31), numpy.float32)
camera = spectra.Camera(cube[0, :3].T, psf=numpy.ones((5, 5)), npe=100)
def work(_):
    twin = spectra.metamer(cube, camera, -1)
    return camera.capture(twin, seed=0).sum(), spectra.metrics.sam(cube, twin, axis=-1)
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    in_threads = set(pool.map(work, range(8)))
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert set(pool.map(work, range(4))) == in_threads == {work(0)}
""")


def examples(path):
    return re.findall(r"```python\n(.*?)```", path.read_text(), re.S)


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", list(filter(examples, [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))])), ids=lambda path: path.name
)
def test_examples_in_the_docs_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(examples(path)), names)
    assert "spectra" in names


@pytest.mark.slow
def test_without_the_compiler_the_array_forms_serve():
    code = """
import spectra
scenes = spectra.datasets.generated_scenes(1, shape=(16, 16))
camera = spectra.Camera(spectra.open_response("Nikon 5100"), psf=[[1, 2, 1]], npe=1000, bits=8)
(cube,) = scenes.values()
estimate = spectra.fit("polynomial", scenes, camera)(camera.capture(spectra.metamer(cube, camera, -1), seed=0))
print(float(spectra.metrics.sam(cube, estimate)))
"""
    assert float(python(code, NUMBA_DISABLE_JIT="1")) == pytest.approx(float(python(code)), rel=1e-3)
