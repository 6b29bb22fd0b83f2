import json

import numpy as np
import onnx
import pytest
import torch

from flatview import load_calibration, reconstructor, save_calibration
from flatview.inference.metadata import ModelMetadata
from flatview.inference.models import load_model, resolve_model_path
from flatview.io.datasets import list_pairs
from flatview.io.images import read_image
from flatview.simulation.optics import OpticsSimulator
from flatview.training.data.compact_pairs import PairProjector
from flatview.training.export.compact import create_sample_inputs, export_compact, load_compact
from flatview.training.feature_losses import FeatureDiscriminator, FeatureLoss
from flatview.training.lpips import LpipsMetric
from flatview.training.networks.compact import LIVE_CONFIG, CompactConfig, CompactFlatNet
from flatview.training.networks.residual import fold_blocks
from flatview.training.tasks import compact_presets
from flatview.utils.errors import FlatviewError
from support.cameras import create_small_calibration
from support.commands import run_flatview
from support.training import QUICK_OPTIONS, are_weights_equal, read_run_weights

TINY_CONFIG = CompactConfig(
    coarse_widths=(16,), coarse_block_counts=(1,), widths=(16, 16), block_counts=(1, 1)
)
TINY_QUALITY_CONFIG = TINY_CONFIG.model_copy(update={"upsampler_width": 8})


@pytest.fixture
def tiny_presets(monkeypatch):
    monkeypatch.setattr(compact_presets, "_MAX_AXIS_COUNT", 2)
    monkeypatch.setattr(compact_presets, "_HELD_OUT_AXIS_COUNT", 1)
    monkeypatch.setattr(compact_presets, "LIVE_CONFIG", TINY_CONFIG)
    monkeypatch.setattr(compact_presets, "QUALITY_CONFIG", TINY_QUALITY_CONFIG)


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory):
    torch.manual_seed(0)
    network, path = CompactFlatNet(TINY_CONFIG), tmp_path_factory.mktemp("model") / "tiny.onnx"
    export_compact(network, path, ModelMetadata(input="spectrum", design=TINY_CONFIG.to_design()))
    return network, path


def read_metadata(directory):
    return json.loads((directory / "model.json").read_text())


def reconstruct_first_pair(pair_set, calibration, model):
    return reconstructor("network", calibration, model=model)(list_pairs(pair_set.directory)[0].read_frame())


def test_design_keeps_its_stored_keys():
    assert list(LIVE_CONFIG.to_design()) == [
        "consistency_steps",
        "sketch_widths",
        "sketch_blocks",
        "widths",
        "blocks",
    ]


def test_every_weight_is_restored_from_onnx(tiny_model):
    network, path = tiny_model
    fold_blocks(network)
    assert are_weights_equal(network.state_dict(), load_compact(path)[0].state_dict())


def test_bundled_network_can_be_loaded_for_fine_tuning():
    network, metadata = load_compact(resolve_model_path(None))
    assert network.config == LIVE_CONFIG
    assert network.stem.bias.any()  # initialized to zero
    assert not metadata.perceptual


def test_bundled_quality_network_is_perceptual_with_a_full_size_output():
    network, metadata = load_compact(resolve_model_path("quality"))
    assert network.config.upsampler_width
    assert metadata.perceptual


def test_exported_live_network_runs_in_int8(tiny_model):
    assert load_model(tiny_model[1], device="cpu").precision == "int8"


def test_bundled_weights_total_less_than_40_megabytes():
    sizes = [path.stat().st_size for path in resolve_model_path(None).parent.glob("*.onnx")]
    assert len(sizes) >= 3
    assert sum(sizes) < 40e6


def test_fine_tuning_improves_held_out_pairs(pair_set, tiny_model, tmp_path):
    options = "--model", tiny_model[1], "--calibration", pair_set.calibration_path, "--learning-rate", 0.02
    result = run_flatview(
        "train", pair_set.directory, *options, "--out", tmp_path, *QUICK_OPTIONS, "--steps", 25
    )
    before, after = (float(line.split()[3]) for line in result.stderr.splitlines() if "Held-out" in line)
    assert after > before + 1
    with pytest.raises(FlatviewError, match="masks differ"):
        reconstructor("network", create_small_calibration(1), model=tmp_path / "model.onnx")


def test_pairs_of_another_camera_are_refused(pair_set, tiny_model, tmp_path):
    save_calibration(create_small_calibration(1), tmp_path / "other.mat")
    options = "--model", tiny_model[1], "--calibration", tmp_path / "other.mat", "--out", tmp_path / "run"
    assert (
        "do not fit the calibration"
        in run_flatview("train", pair_set.directory, *options, *QUICK_OPTIONS).stderr
    )


def test_white_level_of_a_pair_is_its_exposure(pair_set):
    calibration, pair = load_calibration(pair_set.calibration_path), list_pairs(pair_set.directory)[0]
    exposure = 0.5 / OpticsSimulator(calibration).render_mosaic(read_image(pair.image_path) ** 2.2).mean()
    assert PairProjector(calibration).project_pair(pair).white_level == pytest.approx(exposure, rel=0.03)


def test_training_on_photographs_gives_a_model_for_any_camera(pair_set, tmp_path, tiny_presets):
    options = "--photos", pair_set.photograph_directory, "--calibration", pair_set.calibration_path
    assert run_flatview("train", *options, "--out", tmp_path, *QUICK_OPTIONS).exit_code == 0
    assert read_metadata(tmp_path)["name"] == "Compact FlatNet"
    assert np.isfinite(
        reconstruct_first_pair(pair_set, create_small_calibration(1), tmp_path / "model.onnx")
    ).all()


def test_folded_checkpoint_resumes_and_exports(pair_set, tmp_path, monkeypatch, tiny_presets):
    def create_folded_network(config):
        fold_blocks(network := CompactFlatNet(config))
        return network

    command = "train", "--photos", pair_set.photograph_directory, "--out", tmp_path, *QUICK_OPTIONS
    with monkeypatch.context() as patch:
        patch.setattr(compact_presets, "CompactFlatNet", create_folded_network)
        run_flatview(*command, "--steps", 1)
    first_weights = read_run_weights(tmp_path)
    assert not [name for name in first_weights if "norm" in name]
    assert run_flatview(*command, "--resume").exit_code == 0
    assert not are_weights_equal(first_weights, read_run_weights(tmp_path))


def test_quality_preset_trains_in_two_stages(pair_set, tmp_path, tiny_presets, random_vgg):
    command = "train", "--preset", "quality", "--photos", pair_set.photograph_directory, *QUICK_OPTIONS
    first, second = tmp_path / "distortion", tmp_path / "perceptual"
    assert run_flatview(*command, "--out", first).exit_code == 0
    options = "--model", first / "model.onnx", "--lpips", 8, "--perceptual", 0.25, "--adversarial", 0.2
    assert run_flatview(*command, *options, "--out", second, "--steps", 1).exit_code == 0
    first_weights = read_run_weights(second)
    assert run_flatview(*command, *options, "--out", second, "--resume").exit_code == 0
    for name in ("generator.stem.weight", "discriminator.0.4.weight"):
        assert not torch.equal(first_weights[name], read_run_weights(second)[name])
    assert [read_metadata(directory)["perceptual"] for directory in (first, second)] == [False, True]
    kernels = [item for item in onnx.load(second / "model.onnx").graph.initializer if len(item.dims) == 4]
    assert {kernel.data_type for kernel in kernels} == {onnx.TensorProto.FLOAT16}
    assert reconstruct_first_pair(pair_set, create_small_calibration(), second / "model.onnx").std() > 0


def test_upsampler_is_added_and_trained_alone(pair_set, tiny_model, tmp_path, tiny_presets, random_vgg):
    command = "train", "--preset", "quality", "--photos", pair_set.photograph_directory, *QUICK_OPTIONS
    options = "--upsampler-only", "--lpips", 8, "--perceptual-crop", 32, "--model", tiny_model[1]
    assert run_flatview(*command, *options, "--out", tmp_path).exit_code == 0
    weights, initial_weights = read_run_weights(tmp_path), load_compact(tiny_model[1])[0].state_dict()
    assert all(
        torch.equal(weights[name], value) for name, value in initial_weights.items() if name in weights
    )
    assert weights["head.layers.6.bias"].any()  # initialized to zero


def test_window_of_upsampler_matches_the_whole_image():
    torch.manual_seed(0)
    network, window = CompactFlatNet(TINY_QUALITY_CONFIG).eval(), (slice(10, 30), slice(32, 52))
    inputs = list(map(torch.from_numpy, create_sample_inputs()[0].values()))
    with torch.no_grad():
        whole, part = (network.run_stages(*inputs, window=item)[0][-1] for item in (None, window))
    torch.testing.assert_close(part[..., 16:-16, 16:-16], whole[..., 56:104, 144:192])


def test_adversarial_loss_requires_lpips(pair_set, tmp_path):
    result = run_flatview(
        "train", "--photos", pair_set.photograph_directory, "--adversarial", 1, "--out", tmp_path
    )
    assert result.exit_code == 1
    assert "lpips_weight is 0" in result.stderr


def test_feature_loss_equals_the_lpips_metric(random_vgg):
    images, ground_truth = torch.rand(2, 2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    expected = 3 * LpipsMetric()(images, ground_truth).mean()
    assert FeatureLoss(0, 3)(images, ground_truth).loss.item() == pytest.approx(expected.item(), rel=0.01)


def test_adversarial_gradient_has_the_requested_norm(random_vgg):
    torch.manual_seed(0)
    images = torch.rand(2, 3, 32, 32, requires_grad=True)
    comparison = FeatureLoss(0, 3)(images, torch.rand(2, 3, 32, 32))
    features = comparison.generated_features
    loss = FeatureDiscriminator().compute_generator_loss(comparison, 0.2)
    gradients = torch.autograd.grad(loss, features), torch.autograd.grad(comparison.loss, features)
    for adversarial_gradient, lpips_gradient in zip(*gradients, strict=True):
        assert (adversarial_gradient.norm() / lpips_gradient.norm()).item() == pytest.approx(0.2, rel=1e-3)
