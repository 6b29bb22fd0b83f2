import numpy as np
import pytest
import torch
from skimage import data

from flatview.io.images import write_image
from flatview.lightfield.aperture import create_code
from flatview.lightfield.formats import write_mosaic
from flatview.lightfield.model import LightFieldModel
from flatview.lightfield.training.batches import stack_scenes
from flatview.lightfield.training.task import (
    JOINT_TRAINING_FRACTION,
    LightFieldTask,
    LightFieldTrainingConfig,
)
from flatview.lightfield.training.workflow import export_model
from flatview.lightfield.views import LightField
from flatview.training.checkpoint import Position, save_checkpoint
from flatview.training.trainer import CHECKPOINT_NAME, RunConfig, train_task
from flatview.utils.errors import FlatviewError
from support.commands import run_flatview
from support.light_fields import TINY_UNET_WIDTHS, create_planar_views


@pytest.fixture(autouse=True)
def use_tiny_network(monkeypatch):
    monkeypatch.setattr("flatview.lightfield.training.sweep.UNET_WIDTHS", TINY_UNET_WIDTHS)
    torch.manual_seed(0)


def create_task(network="sweep", **options):
    scenes = stack_scenes([LightField(create_planar_views(1, 32, 32), np.ones((32, 32), np.float32))])
    config = LightFieldTrainingConfig(network, batch_size=2, **options)
    return LightFieldTask(config, lambda step: scenes, {"rendered": scenes})


def create_run(directory, step_count):
    return RunConfig(directory, step_count, accelerator="cpu", mixed_precision=False, checkpoint_count=1)


def export_perturbed_task(path, network="sweep", **options):
    """Export a task whose zero-initialised layers are perturbed, so that they affect the output."""
    task = create_task(network, **options)
    for parameter in task.estimator.parameters():
        parameter.data += 0.01 * torch.randn_like(parameter)
    export_model(task, path)
    return task


def test_code_and_rednet_are_frozen_after_joint_phase(tmp_path):
    task = create_task("paper", code="random", code_schedule="linear")
    modules, history = (task.code, task.estimator.rednet, task.estimator.disparity), []

    def record_parameters(*_):
        history.append(
            [torch.nn.utils.parameters_to_vector(module.parameters()).detach() for module in modules]
        )

    task.optimizers[-1].register_step_post_hook(record_parameters)
    train_task(task, create_run(tmp_path, 5))
    last_joint_step = int(5 * JOINT_TRAINING_FRACTION)
    assert list(map(torch.equal, history[0], history[last_joint_step])) == [False, False, False]
    assert list(map(torch.equal, history[last_joint_step], history[-1])) == [True, True, False]


def test_deeper_network_is_initialised_from_checkpoint(tmp_path):
    source, coded = create_task(code="random"), torch.rand(1, 3, 32, 32)
    save_checkpoint(tmp_path / CHECKPOINT_NAME, source.network, [], Position(1, 1.0))
    tasks = source, create_task("deep", start_path=tmp_path), create_task("deep")
    expected, actual, unrelated = (task.estimator.eval()(coded).logits[0] for task in tasks)
    assert (actual - expected).abs().max() < (unrelated - expected).abs().max() / 50
    assert np.array_equal(tasks[1].code.binarize(), create_code("random"))
    with pytest.raises(FlatviewError, match="network"):
        create_task("paper", start_path=tmp_path)


@pytest.mark.parametrize(("source_network", "network"), [("sweep", "deep"), ("paper", "paper")])
def test_network_is_initialised_from_exported_model(tmp_path, source_network, network):
    source = export_perturbed_task(tmp_path / "model.onnx", source_network, code="random")
    task, coded = create_task(network, start_path=tmp_path / "model.onnx"), torch.rand(1, 3, 32, 32)
    expected, actual = source.estimator.eval()(coded), task.estimator.eval()(coded)
    assert torch.allclose(actual.centre, expected.centre, atol=2e-3)
    assert torch.allclose(actual.disparity, expected.disparity, atol=2e-3)
    assert np.array_equal(task.code.binarize(), create_code("random"))
    assert list(task.network.state_dict()) == list(create_task(network).network.state_dict())


def test_fine_tuning_uses_low_learning_rate_and_frozen_batch_norm(tmp_path):
    export_perturbed_task(model_path := tmp_path / "model.onnx")

    def measure_changes(start_path, directory):
        task = create_task(start_path=start_path)
        block = task.estimator.refine[0]
        tensors = block.first.weight, block.norm.running_mean
        initial_values = [tensor.clone() for tensor in tensors]
        train_task(task, create_run(directory, 3))
        return [(tensor - initial).norm() for tensor, initial in zip(tensors, initial_values, strict=True)]

    kernel_change, statistics_change = measure_changes(model_path, tmp_path / "tuned")
    stage_kernel_change, stage_statistics_change = measure_changes(tmp_path / "tuned", tmp_path / "next")
    assert 0 < kernel_change < stage_kernel_change / 3
    assert statistics_change == 0 < stage_statistics_change


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("photos --out foreign", "model.onnx: already exists"),
        ("photos --out photos", "input"),
        ("photos --out run --start run", "input"),
        ("photos --out run --start run/model.onnx", "input"),
        ("photos --out new --true-centre", "requires network 'paper'"),
        ("photos --out new --size 40", "multiple of 16"),
        ("photos --out new --start run --code random", "supplies the code"),
        ("run --out new", "contains 0 photographs"),
    ],
)
def test_invalid_training_command_modifies_no_file(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    names = (
        "photos/a.png",
        "photos/curves.png",
        "foreign/model.onnx",
        "run/model.onnx",
        f"run/{CHECKPOINT_NAME}",
    )
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("original")
    result = run_flatview("lightfield", "train", *arguments.split(), "--resume")
    assert (result.exit_code, message in result.stderr) == (1, True)
    assert [path.read_text() for path in tmp_path.glob("*/*")] == ["original"] * len(names)


@pytest.mark.parametrize(
    "options",
    [
        "--minutes 0.001 --network deep",
        "--steps 1 --network paper --true-centre --code random --learn-code quadratic",
    ],
)
def test_trained_model_has_binary_code_and_can_be_evaluated(tmp_path, options):
    for name in ("coffee", "chelsea"):
        write_image(tmp_path / "photos" / f"{name}.jpg", getattr(data, name)()[100:196, 150:246])
    write_mosaic(tmp_path / "real" / "a.png", create_planar_views(0.5, 24, 32))
    paths = tmp_path / "photos", "--light-fields", tmp_path / "real", "--out", tmp_path / "run"
    options = f"--scenes 1 --size 32 --batch 1 --no-mixed-precision {options}".split()
    model_path = tmp_path / "run" / "model.onnx"
    assert run_flatview("lightfield", "train", *paths, *options).stdout == f"{model_path}\n"
    assert set(LightFieldModel(model_path).code.flat) == {0, 1}
    table = run_flatview("lightfield", "evaluate", tmp_path / "real", "--model", model_path).stdout
    assert [line.split()[0] for line in table.splitlines()] == ["scene", "a.png", "mean"]
