"""What a CPU can prove about GPUs: results and traffic on an emulated one, and the choices made for each card."""

import collections
import pickle

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import spectra
from spectra import nn
from spectra._dispatch.arrays import to_host
from spectra._dispatch.resident import Residents
from spectra.nn import devices
from spectra.nn.networks.precision import gram_matrix
from spectra.nn.networks.registry import NETWORKS
from spectra.nn.training import cache, loop
from spectra.nn.training.dataset import read_scenes
from spectra.nn.training.losses import LOSSES
from spectra.nn.training.objective import Objective
from spectra.nn.training.patches import Patches
from spectra.nn.training.steps import Stepper

from ..nn.test_training import QUICK, same_weights
from .test_backends import NAMES, SIZES, cubes

GPU, CPU = torch.device("meta"), torch.device("cpu")
PSF, FIELD = (np.random.default_rng(0).random(shape) ** 4 for shape in [(31, 5, 7), (3, 4, 31, 3, 5)])


def warm(gpu, call):
    """Return a call's second result, and what the device did for it."""
    call()
    gpu.clear()
    return call(), +gpu


@pytest.mark.slow
@pytest.mark.parametrize("boundary", ["symmetric", "wrap"])
def test_a_warm_capture_uploads_nothing(gpu, nikon, train, boundary):
    camera, cube = spectra.Camera(nikon, psf=PSF, boundary=boundary, npe=1000), next(iter(train.values()))[:9, :12]
    seeds, found = iter(range(4)), []
    for batch in (1, 3):
        values = torch.tensor(np.stack([cube] * batch)).to(GPU)
        image, counts = warm(gpu, lambda v=values: camera.capture(v, seed=next(seeds), wavelengths=cube.wavelength))
        found.append(counts)
    expected = camera.capture(np.stack([cube] * 3), seed=3, wavelengths=cube.wavelength)
    np.testing.assert_allclose(to_host(image), expected, atol=2e-4)  # one electron
    # Padding, two transforms and the pass between them; the look for masks, whose answer is read; noise; clipping.
    assert found[0] == found[1] == {"launches": 4 + 6 + 1 + 1, "reads": 1}


@pytest.mark.slow
def test_a_warm_capture_without_a_lens_reads_nothing(gpu, nikon):
    camera, cube = spectra.Camera(nikon, npe=1000, exposure=0.18, bits=8), torch.rand(4, 5, 31).to(GPU)
    assert set(warm(gpu, lambda: camera.capture(cube, wavelengths="400:10:700"))[1]) == {"launches"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("negatives", "expected"), [("clip", {"launches": 1}), ("project", {"launches": 3, "reads": 1})]
)
def test_a_metamer_reads_only_the_count_for_its_warning(gpu, nikon, negatives, expected):
    cube, options = torch.rand(4, 5, 31) ** 3, {"negatives": negatives, "wavelengths": "400:10:700"}
    on_gpu = cube.to(GPU)
    twin, counts = warm(gpu, lambda: spectra.metamer(on_gpu, nikon, -1, **options))
    assert counts == expected
    np.testing.assert_allclose(to_host(twin), spectra.metamer(cube, nikon, -1, **options), atol=1e-6)


@pytest.fixture
def scenes(train):
    return {name: cube[: 14 + index, : 19 - index] for index, (name, cube) in enumerate(train.items())}


def stepper_for(module, loss, device, precision="auto", rate=1e-3, **options):
    optimiser = torch.optim.Adam(module.to(device).parameters(), rate, fused=True)
    return Stepper(module, Objective(loss, **options), optimiser, device, precision)


def batches(scenes, camera, device, **settings):
    """Return the function from a step to its batch."""
    recipe, place = nn.Recipe(patch=5, **settings), cache.SceneCache(device, None)
    patches = Patches(read_scenes(scenes, place, recipe, [camera], None, False), recipe, [camera])
    return lambda step: patches.pairs(patches.draws(step))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "metamers", "masked", "reads"),
    [
        ({"psf": PSF, "npe": 1e6, "exposure": 0.18}, nn.Metamers(alpha=(-1, 2), strength=(0, 1)), False, 0),
        ({"psf": PSF, "boundary": "constant"}, nn.Metamers(alpha=0, negatives="clip"), True, 0),
        ({"psf": PSF}, nn.Metamers(patchwork=True, share=0.7), True, 0),
        ({"psf": FIELD, "boundary": "wrap"}, None, False, 0),
        ({"psf": FIELD}, None, True, 0),
        ({"jpeg": 80}, None, False, 1),
    ],
    ids=["metamers", "masks", "patchwork", "field", "field and masks", "JPEG"],
)
def test_a_batch_takes_as_many_launches_at_any_size(gpu, scenes, nikon, settings, metamers, masked, reads):
    camera, found = spectra.Camera(nikon, **settings), {}
    if masked:
        scenes = {name: cube.where((cube.x != 7) | (cube.y % 3 > 0)) for name, cube in scenes.items()}
    for size in (2, 7):
        batch = batches(scenes, camera, GPU, batch=size, metamers=metamers, scaling="min-max")
        pair, found[size] = warm(gpu, lambda batch=batch: batch(1))
    expected = batches(scenes, camera, CPU, batch=7, metamers=metamers, scaling="min-max")(1)
    assert expected[1].isnan().any() == masked
    for ours, theirs in zip(pair, expected, strict=True):
        np.testing.assert_allclose(to_host(ours), theirs, atol=3e-5)
    assert (found[7]["uploads"], found[7]["reads"]) == (0, reads)
    assert all(found[2][kind] == found[7][kind] > 0 for kind in ("launches", "queued uploads"))
    decoded = reads * 64 * 64 * 3 * 4  # the bytes of a patch's JPEG blocks, which come back from the host's codec
    assert found[7]["queued bytes"] < 7 * (500 + decoded)


@pytest.mark.slow
def test_scenes_on_the_device_and_on_disk_share_a_batch(gpu, scenes, nikon, monkeypatch):
    camera = spectra.Camera(nikon, psf=PSF, boundary="constant")
    expected = batches(scenes, camera, CPU, batch=9)(1)
    monkeypatch.setattr(cache, "HOST_BYTES", 1.5 * next(iter(scenes.values())).nbytes)
    with cache.SceneCache(GPU, None) as place:
        monkeypatch.setattr(cache, "SceneCache", lambda *_: place)
        batch = batches(scenes, camera, GPU, batch=9)
        pair, counts = warm(gpu, lambda: batch(1))
    assert counts["queued bytes"] > 9 * 11 * 31 * 4
    assert not counts["uploads"] + counts["reads"]
    for ours, theirs in zip(pair, expected, strict=True):
        np.testing.assert_allclose(to_host(ours), theirs, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network", "loss"), [("mst_plus_plus", "mrae"), ("wiener_plus", "sam"), ("wiener_plus", torch.nn.HuberLoss())]
)
def test_a_warm_training_step_reads_nothing_back(gpu, scenes, nikon, monkeypatch, network, loss):
    camera, totals, step = spectra.Camera(nikon, psf=PSF, npe=1e6), [], Stepper.step
    settings = {"network": network, "loss": loss, "steps": 4, "batch": 2, "patch": 8, "metamers": "random"}
    if callable(loss):
        scenes = {name: cube.where(cube.x % 5 > 0) for name, cube in scenes.items()}
        settings["optimiser"] = lambda parameters: torch.optim.SGD(parameters, 0.1, momentum=0.9)
    monkeypatch.setattr("spectra.nn.training.patches._MOST_BATCHES_FOR_WIENER", 1)
    expected = nn.train(scenes, camera, device="cpu", **settings)
    monkeypatch.setattr(Stepper, "step", lambda *arguments: (step(*arguments), totals.append(gpu.copy()))[0])
    model = nn.train(scenes, camera, device="meta", **settings)
    assert totals[2] - totals[1] == totals[3] - totals[2]
    assert set(totals[3] - totals[1]) == {"launches", "queued uploads", "queued bytes"}
    np.testing.assert_allclose(model.history.loss, expected.history.loss, rtol=1e-3)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("psf", [PSF, FIELD], ids=["one PSF", "field"])
def test_a_real_gpu_makes_the_cpus_batch_and_torch_never_waits(scenes, nikon, psf):
    device, camera = torch.device("cuda", 0), spectra.Camera(nikon, psf=psf, npe=1e6)
    settings = {"batch": 7, "metamers": nn.Metamers(alpha=(-1, 2), strength=(0, 1))}
    batch, stepper = batches(scenes, camera, device, **settings), stepper_for(nn.create(), "l1", device)
    stepper.step(*batch(1))
    torch.cuda.set_sync_debug_mode("error")
    try:
        stepper.step(*(pair := batch(1)))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    for ours, theirs in zip(pair, batches(scenes, camera, CPU, **settings)(1), strict=True):
        np.testing.assert_allclose(to_host(ours), theirs, atol=3e-5)


def test_the_emulation_notices_waits(gpu):
    values = torch.arange(3.0).to(GPU)
    assert (values[values > 0].sum().item(), +gpu) == (3, {"uploads": 1, "launches": 2, "reads": 2})


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_no_network_reads_its_values(name):
    """Fake tensors have no values, and raise if one is asked for."""
    module = nn.create(name)
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        estimate = module(torch.empty(2, 3, 16, 16))
        assert all(loss(estimate, torch.empty(2, 31, 16, 16)).shape == () for loss in LOSSES.values())


@pytest.mark.parametrize("gpu", ["mps"], indirect=True)
class TestWithoutFloat64:
    @pytest.mark.slow
    @pytest.mark.parametrize("name", NAMES)
    def test_functions_and_their_gradients(self, gpu, name):
        on_cpu = [torch.tensor(cube, requires_grad=True) for cube in cubes(7, np.float32)]
        on_gpu = [cube.detach().to(GPU).requires_grad_() for cube in on_cpu]
        expected, found = (SIZES[7, 1][name](*pair, 1) for pair in (on_cpu, on_gpu))
        (expected.sum() + found.sum().cpu()).backward()
        assert found.device == GPU
        torch.testing.assert_close([found.cpu(), on_gpu[0].grad.cpu()], [expected, on_cpu[0].grad])

    @pytest.mark.slow
    def test_training(self, gpu, scenes, nikon):
        camera = spectra.Camera(nikon, psf=PSF, npe=1000, exposure=0.18)
        settings = {"steps": 2, "batch": 2, "patch": 8, "loss": "sam", "valid": scenes}
        for train in (
            lambda device: nn.train(scenes, camera, metamers="range", device=device, **settings),
            lambda device: nn.train_filters(scenes, 3, start="ones", device=device, **settings),
        ):
            np.testing.assert_allclose(train("meta").history.loss, train("cpu").history.loss, rtol=1e-3)
        assert gpu["launches"]


def test_residents_are_made_once_and_bounded():
    kept, made = Residents(10), collections.Counter()

    def get(size):
        return kept.get(size, torch.ones(1), lambda: made.update([size]) or torch.ones(size))

    for size in (4, 5, 4, 11, 11, 3, 4, 5):  # 11 never fits, and 3 displaces 5, which was not used for longest
        get(size)
    with torch.inference_mode():  # whose tensors autograd could not use
        get(5)
    kept = pickle.loads(pickle.dumps(kept))
    get(4)
    assert made == {4: 2, 5: 3, 11: 2, 3: 1}


def test_a_camera_keeps_its_transfer_function_for_each_size(gpu, nikon, monkeypatch):
    camera, transforms, rfftn = spectra.Camera(nikon, psf=PSF), [], torch.fft.rfftn
    monkeypatch.setattr(torch.fft, "rfftn", lambda x, **options: transforms.append(x.shape[-2:]) or rfftn(x, **options))
    for height in (9, 20, 9, 20):
        cube = torch.rand(height, 8, 31)
        expected = camera.capture(cube, wavelengths="400:10:700")
        image = camera.capture(cube.to(GPU).requires_grad_(), wavelengths="400:10:700")
        np.testing.assert_allclose(to_host(image), expected, atol=1e-5)
    assert transforms.count(PSF.shape[1:]) == 2


@pytest.mark.parametrize(
    ("capability", "training", "inference"),
    [((6, 1), "float32", "float32"), ((7, 5), "float16", "float16"), ((9, 0), "bfloat16", "float16")],
)
def test_each_card_gets_a_type_that_it_has(monkeypatch, capability, training, inference):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    found = [devices.working_type(torch.device("cuda", 0), "auto", training=each) for each in (True, False)]
    assert found == [getattr(torch, training), getattr(torch, inference)]


def test_float16_scales_a_loss_whose_gradients_would_vanish():
    module = torch.nn.Conv2d(1, 1, 1, bias=False)
    stepper = stepper_for(module, lambda estimate, truth: 1e-8 * estimate.mean(), CPU, "float16")
    stepper.step(torch.ones(1, 1, 4, 4), torch.ones(1, 1, 4, 4))
    assert module.weight.grad.item() == pytest.approx(1e-8, rel=0.01)


def test_a_run_in_float16_resumes_with_its_loss_scale(train, wiener, tmp_path, monkeypatch):
    settings = QUICK | {"precision": "float16", "loss": "mrae", "network": torch.nn.Conv2d(3, 31, 1), "batch": 1}
    unbroken, check = nn.train(train, wiener.camera, **settings), loop._Run.check
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(loop._Run, "check", lambda run: (check(run), 1 / 0))
        nn.train(train, wiener.camera, out=tmp_path, **settings)
    assert loop.read_checkpoint(tmp_path / "last.safetensors")[1]["scaler.scale"] < 2**16  # the first was too large
    same_weights(nn.train(train, wiener.camera, out=tmp_path, **settings), unbroken)


@pytest.mark.parametrize("deterministic", [False, True])
def test_training_keeps_the_users_cudnn_flags(train, wiener, monkeypatch, request, deterministic):
    cudnn, seen, step = torch.backends.cudnn, set(), Stepper.step
    monkeypatch.setattr(cudnn, "deterministic", deterministic)
    request.addfinalizer(lambda before=cudnn.conv.fp32_precision: setattr(cudnn.conv, "fp32_precision", before))
    cudnn.conv.fp32_precision = "ieee"

    def watched(*arguments):
        seen.add((cudnn.benchmark, cudnn.deterministic, cudnn.conv.fp32_precision))
        return step(*arguments)

    monkeypatch.setattr(Stepper, "step", watched)
    nn.train(train, wiener.camera, **QUICK)
    assert seen == {(not deterministic, deterministic, "ieee")}
    assert not cudnn.benchmark


def compiling_with(monkeypatch, backend, **options):
    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, **_: compile(function, backend=backend, **options))
    torch.compiler.reset()


@pytest.mark.slow
@pytest.mark.parametrize("loss", [*LOSSES, torch.nn.HuberLoss()], ids=str)
def test_the_network_and_the_loss_are_one_graph(monkeypatch, loss):
    graphs = []
    compiling_with(monkeypatch, lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    stepper = stepper_for(nn.create("mst_plus_plus" if loss == "mrae" else "wiener_plus"), loss, CPU, is_masked=True)
    stepper.compile(or_else_run_as_is=False)
    for rate in (1e-3, 1e-4):
        stepper.optimiser.param_groups[0]["lr"] = rate
        stepper.step(torch.rand(1, 3, 8, 8), torch.rand(1, 31, 8, 8))
    assert len(graphs) == 1


def test_training_goes_on_where_torch_cannot_compile(monkeypatch):
    def without_triton(*_):
        raise RuntimeError("Cannot find a working triton installation")

    compiling_with(monkeypatch, without_triton)
    stepper, ones = stepper_for(module := torch.nn.Conv2d(1, 1, 1), "l1", CPU, rate=0.5), torch.ones(1, 1, 2, 2)
    stepper.compile(or_else_run_as_is=True)
    before = module.bias.item()
    with pytest.warns(RuntimeWarning, match="goes on more slowly, since torch.compile failed"):
        stepper.step(ones, 9 * ones)
    stepper.step(ones, 9 * ones)
    assert module.bias.item() == pytest.approx(before + 1, abs=1e-5)
    stepper.compile(or_else_run_as_is=False)
    with pytest.raises(RuntimeError, match="triton"):
        stepper.step(ones, ones)


def test_training_goes_on_if_a_graph_cannot_be_recorded_in_the_second_step(monkeypatch):
    def compiled(module, **_):
        calls = iter([module, None])
        return lambda *batch: next(calls)(*batch)

    monkeypatch.setattr(torch, "compile", compiled)
    stepper, ones = stepper_for(torch.nn.Conv2d(1, 1, 1), "l1", CPU, rate=0.5), torch.ones(1, 1, 2, 2)
    stepper.compile(or_else_run_as_is=True)
    first = stepper.step(ones, 9 * ones)
    with pytest.warns(RuntimeWarning, match="goes on more slowly"):
        assert stepper.step(ones, 9 * ones) < first


def test_only_the_main_thread_uses_cuda_graphs(monkeypatch):
    used = []
    monkeypatch.setattr(torch, "compile", lambda module, mode, **_: lambda x: used.append(mode) or module(x))
    model = nn.wrap(torch.nn.Conv2d(3, 2, 1), wavelengths=[500, 600]).replace(compile=True)
    image = spectra.as_cube(np.ones((4, 4, 3), np.float32), [1e3, 2e3, 3e3]).rename(wavelength="channel")
    model(image), model(image.chunk()).compute(scheduler="threads"), model(torch.ones(4, 4, 3, requires_grad=True))
    assert used == ["reduce-overhead", None, None]


@pytest.mark.parametrize("pixels", [1, 12, 640])
def test_a_gram_matrix_in_parts(pixels):
    rows = torch.rand(2, pixels, 5)
    torch.testing.assert_close(gram_matrix(rows, 64), torch.einsum("npi,npj->nij", rows, rows))
