"""The training loop, on a task with two scalar parameters."""

import subprocess
import sys
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from flatview.training import trainer
from flatview.training.checkpoint import load_checkpoint
from flatview.training.history import read_history
from flatview.training.trainer import RunConfig, RunExistsError, ValidationResult, train_task
from flatview.utils.errors import FlatviewError, OutputPathError


class LinearTask:
    """Two alternating losses with gradient 0.1 · (rank + 1) for `first`, and twice that for `second`."""

    def __init__(self, learning_rate=1.0, diverging_step=None):
        self.network = nn.ParameterDict({"first": torch.zeros(()), "second": torch.zeros(())})
        self.optimizers = [torch.optim.SGD([value], learning_rate) for value in self.network.values()]
        self._diverging_step = diverging_step

    def get_learning_rate_factor(self, step):
        return 0.5**step.number

    def compute_losses(self, step):
        slope = torch.nan if step.number == self._diverging_step else 0.1 * (step.rank + 1)
        self.network["second"].requires_grad_(step.number < 2)
        yield self.optimizers[:1], slope * self.network["first"]
        if step.number < 2:
            yield self.optimizers[1:], 2 * slope * self.network["second"]

    def validate(self, device):
        return ValidationResult({"first": self.network["first"].item()}, np.zeros((4, 4, 3), np.uint8))

    def get_values(self):
        return [value.item() for value in self.network.values()]


def create_run(directory, steps=3, **changes):
    return RunConfig(directory, steps, **{"accelerator": "cpu", "checkpoint_count": 0} | changes)


@pytest.mark.parametrize("create_rate", [float, torch.tensor])
def test_each_loss_steps_its_optimizer_at_the_scheduled_rate(tmp_path, create_rate):
    task = LinearTask(create_rate(1.0))
    assert train_task(task, create_run(tmp_path))
    assert task.get_values() == pytest.approx([-0.1 * 1.75, -0.2 * 1.5])


def test_two_processes_average_the_gradients_of_alternating_and_frozen_parameters(tmp_path):
    result = subprocess.run([sys.executable, __file__, tmp_path], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("exports the model") == 1
    task = LinearTask()
    assert load_checkpoint(tmp_path / "checkpoint.safetensors", task.network).step == 3
    assert task.get_values() == pytest.approx([-0.15 * 1.75, -0.3 * 1.5])
    assert len(read_history(tmp_path / "history.jsonl")) == 1


def test_status_reports_steps_and_remaining_time(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "time", SimpleNamespace(monotonic=count(0, 45).__next__))
    statuses = []
    train_task(LinearTask(), create_run(tmp_path), statuses.append)
    assert [status.describe() for status in statuses] == [
        "step 1, loss 0.0000, 0:01:30 left",
        "step 2, loss -0.0100, 0:00:45 left",
        "step 3, loss -0.0150, 0:00:00 left",
    ]


def test_run_ends_at_the_time_limit_and_reads_losses_only_to_report(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "time", SimpleNamespace(monotonic=count(0, 0.125).__next__))
    statuses = []
    train_task(LinearTask(), create_run(tmp_path, 100, minutes=1.5 / 60), statuses.append)
    assert [status.step for status in statuses] == [5, 10, 12]


def test_divergence_names_the_step_and_keeps_the_last_checkpoint(tmp_path):
    with pytest.raises(FlatviewError, match="diverged at step 2"):
        train_task(LinearTask(diverging_step=2), create_run(tmp_path, 4, checkpoint_count=2))
    task = LinearTask()
    assert load_checkpoint(tmp_path / "checkpoint.safetensors", task.network).step == 2
    assert task.get_values() == pytest.approx([-0.15, -0.3])


@pytest.mark.parametrize("name", ["model.onnx", "history.jsonl", "curves.png", "validation-000003.png"])
def test_new_run_refuses_to_replace_an_existing_file(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(OutputPathError, match=f"{name}: already exists"):
        create_run(tmp_path).validate()


def test_resumed_run_refuses_to_replace_an_input(tmp_path):
    for name in ("checkpoint.safetensors", "model.onnx"):
        (tmp_path / name).touch()
    with pytest.raises(RunExistsError):
        create_run(tmp_path).validate()
    create_run(tmp_path, resume=True).validate()
    with pytest.raises(OutputPathError, match="one of the inputs"):
        create_run(tmp_path, resume=True, input_paths=[tmp_path / "model.onnx"]).validate()


if __name__ == "__main__":
    from pathlib import Path

    if train_task(LinearTask(), create_run(Path(sys.argv[1]), devices=2, checkpoint_count=1)):
        print("exports the model")
