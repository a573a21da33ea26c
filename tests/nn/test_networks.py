"""The networks against their authors' outputs, on awkward input, and the reading of checkpoints."""

import copy
import functools
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from benchmarks.plain_mst_plus_plus import PlainMSTPlusPlus
from spectra._base._checks import MissingOptionError
from spectra.nn.costs import parameter_count
from spectra.nn.networks import restormer, spectral_attention, strips
from spectra.nn.networks.precision import softmax_average
from spectra.nn.networks.registry import NETWORKS, create
from spectra.nn.published import load_published

from ..networks.golden_weights import golden_weights
from ..networks.saving import save as save

PARAMETERS = {
    "mst_plus_plus": 1_619_625,
    "mst_l": 2_450_978,
    "mprnet": 3_619_003,
    "restormer": 15_108_705,
    "mirnet": 3_749_356 - 1_497_900,
    "hinet": 5_223_688,
    "hdnet": 2_659_243,
    "awan": 4_039_425,
    "edsr": 2_419_999,
    "hrnet": 31_704_863 - 195_840,
    "hscnn_plus": 4_645_504,
    "stiebel_unet": 1_033_343,
    "hprn": 14_892_975,
    "hysat": 1_408_790,
    "ssrnet": 387_779,
    "ssthyper": 1_393_881,
    "gmsr": 44_980 - 122,
    "msfn": 2_480_934,
}
"""The authors' counts, less the parameters that they never use."""

each_network = pytest.mark.parametrize("name", PARAMETERS)


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """On images this small, threads only wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def weights(name):
    return {key: torch.from_numpy(values) for key, values in golden_weights(name).items()}


def golden(name):
    with np.load(Path(__file__).parents[1] / f"networks/golden/{name}.npz") as arrays:
        return torch.from_numpy(arrays["input"]).float(), torch.from_numpy(arrays["output"])


def second_input(name):
    """Return HPRN's labels or SSRnet's response, as a keyword."""
    with np.load(Path(__file__).parents[1] / f"networks/golden/{name}.npz") as arrays:
        return {key: torch.from_numpy(arrays[key]) for key in arrays.keys() - {"input", "output"}}


def images(*shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(0))


def assert_close(actual, expected, tolerance=3e-5):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0, check_dtype=False)


def spare_entries(network):
    """Yield each parameter that is stored with zeros for alignment, and where those are."""
    for layer in network.modules():
        for leaf, padding in getattr(layer, "paddings", {}).items():
            yield getattr(layer, leaf), padding.widen(torch.ones(padding.shape)) == 0


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    """Return networks with the golden weights. They are shared, so a test that changes one copies it first."""

    @functools.cache
    def load(name):
        path = tmp_path_factory.mktemp(name) / "weights.pth"
        torch.save({"state_dict": weights(name), "optimizer": {"state": {}}, "epoch": 3, "iter": 3000}, path)
        network = load_published(path, channel_order="rgb" if name == "stiebel_unet" else None)
        path.unlink()
        if name == "ssrnet":
            network.response.copy_(second_input(name)["response"])
        return network

    return load


@pytest.mark.slow
@each_network
@torch.no_grad()
def test_gives_the_authors_output(name, loaded):
    network, (image, cube), more = loaded(name), golden(name), second_input(name)
    assert not network.training
    assert network.recipe.items() >= {"name": name, "channels": 3, "bands": 31}.items()
    assert_close(network(image, **more), cube)
    other = copy.deepcopy(network).to(memory_format=torch.channels_last)
    assert_close(other(image.contiguous(memory_format=torch.channels_last), **more), cube)
    assert_close(other.double()(image.double(), **more), cube, 1e-6)


@each_network
def test_has_the_authors_parameter_count(name, loaded):
    network = loaded(name)
    spare = sum(int(where.sum()) for _, where in spare_entries(network))
    assert sum(parameter.numel() for parameter in network.parameters()) - spare == PARAMETERS[name]
    assert parameter_count(network) == PARAMETERS[name]


@each_network
@torch.no_grad()
def test_takes_any_size(name, loaded):
    for size in [(1, 1), (2, 3), (5, 7), (1, 18)]:
        cube = loaded(name)(images(1, 3, *size))
        assert cube.shape == (1, 31, *size)
        assert cube.isfinite().all()


@pytest.mark.slow
@each_network
@pytest.mark.parametrize(("channels", "bands"), [(1, 1), (16, 204)])
@torch.no_grad()
def test_takes_any_counts(name, channels, bands):
    network = create(name, channels=channels, bands=bands).eval()
    cube = network(images(1, channels, 3, 4))
    assert cube.shape == (1, bands, 3, 4)
    assert cube.isfinite().all()
    assert sum(parameter.numel() for parameter in network.parameters()) < 1.2 * PARAMETERS[name]


@pytest.mark.slow
@each_network
@torch.no_grad()
def test_samples_are_independent(name, loaded):
    batch = images(3, 3, 7, 10)
    assert_close(loaded(name)(batch)[1:2], loaded(name)(batch[1:2]))


@pytest.mark.slow
@each_network
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@torch.no_grad()
def test_runs_under_autocast(name, dtype, loaded):
    image = images(1, 3, 6, 7)
    expected = loaded(name)(image)
    with torch.autocast("cpu", dtype):
        cube = loaded(name)(image)
    assert (cube - expected).norm() < 8 * torch.finfo(dtype).eps * expected.norm()


@torch.no_grad()
def test_sums_over_large_images_survive_float16():
    features = 20 * images(1, 32, 64, 64)  # each channel's squares sum to 500,000
    for attention in (spectral_attention.SpectralAttention(31), restormer.Attention(32, 2)):
        for parameter in attention.parameters():
            parameter.mul_(4)
        expected = attention(features)
        with torch.autocast("cpu", torch.float16):
            assert (attention(features) - expected).norm() < 0.01 * (expected - features).norm()
    ones = torch.ones(1, 1, 1500, 1500, dtype=torch.float16)
    assert softmax_average(ones, ones) == 1


@pytest.mark.slow
@each_network
def test_gradients_reach_every_parameter_but_no_spare_entry(name, loaded):
    network = copy.deepcopy(loaded(name)).train()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # GMSR leaves out a layer at random
        network(images(2, 3, 7, 8)).square().mean().backward()
    for key, parameter in network.named_parameters():
        assert parameter.grad.isfinite().all(), key
        assert parameter.grad.any() or ".scores." in key, key  # HDNet's softmax and batch norms cancel some shifts
    for parameter, where in spare_entries(network):
        assert not parameter.grad[where].any()


@pytest.mark.parametrize("name", ["mst_plus_plus", "mst_l", "restormer"])
def test_spare_entries_stay_zero_in_training(name):
    network = create(name, channels=4, bands=8)
    optimiser = torch.optim.AdamW(network.parameters())
    for image in (images(1, 4, 8, 8), torch.zeros(1, 4, 8, 8)):
        (network(image) - 1).abs().mean().backward()
        optimiser.step()
    assert all(parameter.isfinite().all() for parameter in network.parameters())
    assert {bool(parameter[where].any()) for parameter, where in spare_entries(network)} == {False}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mst_plus_plus", "awan", "stiebel_unet", "gmsr"])
def test_compiles_to_one_graph(name, loaded):
    image, cube = golden(name)
    assert_close(torch.compile(loaded(name), fullgraph=True, backend="eager")(image), cube)


@pytest.mark.parametrize("name", ["edsr", "hrnet", "hscnn_plus", "stiebel_unet"])
@torch.no_grad()
def test_a_halo_of_the_reach_is_enough_and_needed(name, loaded):
    """The farthest pixels count for less than rounding does, but a NaN shows however little it counts."""
    network, reach, step = loaded(name), NETWORKS[name].reach, 8 if name == "hrnet" else 1  # its coarsest cells
    image = images(1, 3, 2, 2 * (reach + step) + 8)
    core = slice(reach + step, reach + step + 8)
    tile = network(image[..., step:-step])[..., reach:-reach]
    image[..., :step] = image[..., -step:] = math.nan
    whole = network(image)
    assert_close(tile, whole[..., core])
    assert whole[..., core.start - 1].isnan().any()
    assert whole[..., core.stop].isnan().any()


def test_only_the_local_networks_have_a_reach():
    assert {name for name in PARAMETERS if NETWORKS[name].reach} == {"edsr", "hrnet", "hscnn_plus", "stiebel_unet"}


@pytest.mark.parametrize(("name", "uses"), [("mprnet", 43), ("mirnet", 9)])
def test_slopes_are_tied_within_one_network_only(name, uses):
    state = create(name).state_dict(keep_vars=True)
    slopes = [value for key, value in state.items() if key.endswith("layers.1.weight")]
    assert len(slopes) == uses
    assert all(slope is slopes[0] for slope in slopes)
    assert not any(parameter is slopes[0] for parameter in create(name).parameters())


@torch.no_grad()
def test_the_shared_gate_acts_in_training_only(loaded):
    network, batch = create("mst_l", shared_gate=True), images(2, 3, 8, 8)
    network.load_state_dict(loaded("mst_l").state_dict())
    apart, shared = loaded("mst_l")(batch), network(batch)
    assert_close(shared[0], apart[0])
    assert (shared[1] - apart[1]).abs().max() > 0.01
    assert_close(network.eval()(batch), apart)


def test_initial_weights_follow_the_authors():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        attention, guided = create("mst_plus_plus").stages[0].bottom[0].attention, create("mst_l").bottom[0].attention
        gate = create("hdnet").chain[32]
        shifted, scans = create("msfn").stages[0].spatial.bottom.shifted, create("gmsr").steps[2].mamba.scans
    assert attention.query.weight[:124, :124].std().item() == pytest.approx(0.02, rel=0.03)
    assert not attention.output.bias.any()
    assert guided.query.weight.abs().max().item() == pytest.approx(124**-0.5, rel=0.002)
    assert gate.key.weight.std().item() == pytest.approx(math.sqrt(2 / 48), rel=0.1)
    assert shifted.project.weight[shifted.project.weight != 0].std().item() == pytest.approx(0.02, rel=0.03)
    intervals = F.softplus(scans.interval_bias)
    assert 0.001 < intervals.min() < 0.0012 < 0.08 < intervals.max() < 0.1
    assert_close(scans.log_rates[5].exp(), torch.arange(1, 17))
    assert not create("awan").attention.output.weight.any()


def test_plain_mst_plus_plus_gives_the_authors_output_and_our_gradients(loaded):
    plain, ours, (image, cube) = PlainMSTPlusPlus(), copy.deepcopy(loaded("mst_plus_plus")), golden("mst_plus_plus")
    plain.load_state_dict(weights("mst_plus_plus"))
    assert_close(plain(image), cube)
    for network in (plain, ours):
        network.double()(image.double()).square().mean().backward()
    for key, parameter in ours.named_parameters():
        expected = plain.get_parameter(NETWORKS["mst_plus_plus"].keys.translate(key)).grad
        assert_close(parameter.grad[parameter != 0], expected.flatten(), 1e-11)


@torch.no_grad()
def test_strips_change_nothing(loaded, monkeypatch):
    expected = loaded("ssthyper")(tall := images(1, 3, 80, 8))
    monkeypatch.setattr(strips, "STRIP_VALUES", 1)
    image, cube = golden("mst_plus_plus")
    assert_close(loaded("mst_plus_plus")(image.expand(2, -1, -1, -1))[1:], cube)
    monkeypatch.setattr(strips, "STRIP_VALUES", 37 * 32 * 8)  # an odd number of rows would split SSTHyper's cells
    assert_close(loaded("ssthyper")(tall), expected)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("mst++", {}, r"name is 'mst\+\+'.*'mst_plus_plus'"),
        ("edsr", {"channels": 0}, "channels is 0"),
        ("edsr", {"bands": 2.5}, "bands is 2.5"),
        ("edsr", {"depth": 3}, "EDSR.*'depth'.*none"),
        ("mst_l", {"shared": True}, "'shared'.*shared_gate"),
        ("stiebel_unet", {"depth": 0}, "depth is 0"),
    ],
)
def test_create_refuses(name, options, message):
    with pytest.raises(ValueError, match=message):
        create(name, **options)


@torch.no_grad()
def test_reads_bare_prefixed_legacy_and_half_files(save):
    state, (image, cube) = weights("mst_plus_plus"), golden("mst_plus_plus")
    prefixed = {f"module.{key}": value for key, value in state.items()}
    assert_close(load_published(save(prefixed, _use_new_zipfile_serialization=False))(image), cube)
    half = load_published(save({key: value.half() for key, value in state.items()}))
    rounded = load_published(save({key: value.half().float() for key, value in state.items()}))
    assert torch.equal(half(image), rounded(image))


def test_loading_leaves_the_random_numbers_alone(save):
    path, before = save(weights("edsr")), torch.get_rng_state()
    load_published(path)
    assert torch.equal(torch.get_rng_state(), before)


def test_reads_counts_from_shapes(save):
    state = weights("edsr") | {"head.0.weight": images(64, 4, 3, 3)}
    state |= {key: state[key][:8] for key in ("tail.0.weight", "tail.0.bias")}
    assert load_published(save(state)).recipe == {"name": "edsr", "channels": 4, "bands": 8}


@pytest.mark.parametrize(
    ("name", "key", "value", "problem"),
    [
        ("mst_plus_plus", "conv_in.weight", None, "is missing"),
        ("mst_plus_plus", "conv_in.bias", torch.zeros(31), "is not part of it"),
        ("mst_plus_plus", "conv_out.weight", torch.zeros(32, 32, 3, 3), r"has the shape .* instead of \(31, 31, 3, 3"),
        ("edsr", "head.0.weight", torch.zeros(5), r"has the shape \(5,\)"),
        ("edsr", "tail.0.bias", torch.full((31,), math.nan), "has values that are not finite"),
        ("edsr", "tail.0.bias", torch.zeros(31, dtype=torch.int8), "is torch.int8"),
        ("mprnet", "shallow_feat2.1.body.1.weight", torch.ones(1), "differs from 'shallow_feat1"),
    ],
)
def test_refuses_a_tensor_that_does_not_fit(name, key, value, problem, save):
    state = {key: value for key, value in (weights(name) | {key: value}).items() if value is not None}
    with pytest.raises(ValueError, match=f"weights.pth is nearest to .*, but '{key}' {problem}") as refusal:
        load_published(save(state))
    assert NETWORKS[name].title in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (torch.zeros(3), "holds no state dict"),
        ({"state_dict": {}}, "holds no state dict"),
        ({"epoch": 3}, "holds .* under 'epoch'"),
        ({"fc.weight": torch.zeros(3)}, "holds no known network.*'fc.weight'"),
        ({"conv_in.weight": torch.zeros(3), "ssags.0.embedding.weight": torch.zeros(3)}, "is nearest to SSTHyper"),
        (torch.nn.Linear(2, 2), "cannot be read .* could run code"),
    ],
)
def test_refuses_other_content(content, message, save):
    with pytest.raises(ValueError, match=f"weights.pth {message}"):
        load_published(save(content))


@pytest.mark.parametrize("zipped", [True, False])
def test_refuses_a_truncated_or_absent_file(zipped, save):
    path = save({"weight": torch.zeros(1000)}, _use_new_zipfile_serialization=zipped)
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(ValueError, match=r"weights\.pth cannot be read as a PyTorch checkpoint"):
        load_published(path)
    with pytest.raises(FileNotFoundError, match=r"absent\.pth"):
        load_published(path.with_name("absent.pth"))


@torch.no_grad()
def test_channel_order(save):
    path, (image, cube) = save(weights("stiebel_unet")), golden("stiebel_unet")
    assert_close(load_published(path, channel_order="bgr")(image.flip(1)), cube)
    with pytest.raises(MissingOptionError, match="train on BGR"):
        load_published(path)
    with pytest.raises(ValueError, match="channel_order is 'grb'"):
        load_published(path, channel_order="grb")
    with pytest.raises(ValueError, match="EDSR, which takes RGB"):
        load_published(save(weights("edsr")), channel_order="rgb")


@torch.no_grad()
def test_reads_a_variant_of_the_stiebel_unet(save):
    widths, levels = (3, 4, 8, 8), ["model" + ".inmodel.0" * level for level in range(3)]
    down = [images(widths[level + 1], widths[level], 3, 3) - 0.5 for level in range(3)]
    up = [images(*shape, 3, 3) / 4 - 0.125 for shape in [(8, 5), (16, 4), (8, 8)]]
    state = {"preproc.weight": images(3, 3, 5, 5) - 0.5, "preproc.bias": images(3)}
    for level, prefix in enumerate(levels):
        state |= {f"{prefix}.down.0.weight": down[level], f"{prefix}.inmodel.{int(level < 2)}.weight": up[level]}
    path = save(state)
    path.with_name("ModelConfig.ini").write_text("[Network]\nuseselu = 1\n")
    network, image = load_published(path, channel_order="bgr"), images(1, 3, 9, 11)

    maps = [F.conv2d(image.flip(1), state["preproc.weight"], state["preproc.bias"], padding=2)]
    for weight in down:
        maps.append(F.selu(F.conv2d(maps[-1], weight)))
    expected = F.selu(F.conv_transpose2d(maps[3], up[2]))
    for level in (1, 0):
        expected = F.selu(F.conv_transpose2d(torch.cat([maps[level + 1], expected], 1), up[level]))
    assert_close(network(image), expected)
    assert network.reach == 8

    rebuilt = create(**network.recipe)
    rebuilt.load_state_dict(network.state_dict())
    assert_close(rebuilt(image), expected)
