"""`flatview model import`, on a state dict with the published layout and random weights."""

import argparse
import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage import transform
from torch.nn import functional

from flatview import reconstructor
from flatview.io.calibration_file import save_calibration
from flatview.simulation.sensor import simulate_capture
from flatview.training.export.published import load_published_generator
from flatview.utils.errors import FlatviewError
from support.cameras import create_full_calibration, create_small_calibration, load_scene
from support.commands import run_flatview


def create_published_state(width=4):
    torch.manual_seed(0)
    state = {
        "PhiL": torch.tensor(create_full_calibration().left[1, ..., None]),
        "PhiR": torch.tensor(create_full_calibration().right[1, ..., None]),
    }

    def add_norm(name, count, variance=1.0):
        state.update({f"{name}.weight": torch.rand(count) + 0.5, f"{name}.bias": torch.randn(count) / 10})
        state[f"{name}.running_mean"] = torch.randn(count) * variance**0.5 / 10
        state[f"{name}.running_var"] = (torch.rand(count) + 0.5) * variance

    def add_convolution(name, output_width, input_width, kernel=3):
        state[f"{name}.weight"] = (
            torch.randn(output_width, input_width, kernel, kernel) * 1.4 / kernel / input_width**0.5
        )
        state[f"{name}.bias"] = torch.randn(output_width) / 10

    def add_block(name, input_width, output_width):
        for index, channels in ((0, input_width), (3, output_width)):
            add_convolution(f"{name}.{index}", output_width, channels)
            add_norm(f"{name}.{index + 1}", output_width)

    add_norm("bn", 4, 1e-5)
    add_block("inc.conv.conv", 4, width)
    for level, (input_width, output_width) in enumerate([(1, 2), (2, 4), (4, 8), (8, 8)], 1):
        add_block(f"down{level}.mpconv.0.conv", input_width * width, output_width * width)
    for level, (input_width, output_width) in enumerate([(8, 4), (4, 2), (2, 1), (1, 1)], 1):
        add_convolution(f"up{level}.up", input_width * width, input_width * width, 2)
        add_block(f"up{level}.conv.conv", 2 * input_width * width, output_width * width)
    add_convolution("outc.conv", 3, width)
    return state


def run_published_pipeline(state, raw):
    """Rerotation the image of the authors' pipeline, implemented without any code of flatview."""

    def apply_norm(name, x):
        return functional.batch_norm(
            x, *(state[f"{name}.{k}"] for k in ("running_mean", "running_var", "weight", "bias"))
        )

    def apply_convolution(name, x, stride=1):
        return functional.conv2d(x, state[f"{name}.weight"], state[f"{name}.bias"], stride, 1)

    def apply_block(name, x, stride=1):
        x = apply_norm(f"{name}.1", apply_convolution(f"{name}.0", x, stride)).relu()
        return apply_norm(f"{name}.4", apply_convolution(f"{name}.3", x)).relu()

    rotation, planes = transform.SimilarityTransform(rotation=0.00174), []
    for row, column in ((1, 1), (1, 0), (0, 1), (0, 0)):
        y = transform.warp(raw[row::2, column::2] / 65535, rotation)[6:506, 10:630]
        y = torch.tensor(y - y.mean(0) - y.mean(1, keepdims=True) + y.mean()).float()
        planes.append(functional.leaky_relu(state["PhiL"][..., 0].T @ y @ state["PhiR"][..., 0]))
    levels = [apply_block("inc.conv.conv", apply_norm("bn", torch.stack(planes)[None]))]
    for level in range(1, 5):
        levels.append(apply_block(f"down{level}.mpconv.0.conv", levels[-1], 2))
    x = levels.pop()
    for level in range(1, 5):
        x = functional.conv_transpose2d(x, state[f"up{level}.up.weight"], state[f"up{level}.up.bias"], 2)
        x = apply_block(f"up{level}.conv.conv", torch.cat([levels.pop(), x], 1))
    image = apply_convolution("outc.conv", x).sigmoid()[0].permute(1, 2, 0).numpy()
    return (image - image.min()) / np.ptp(image)


def test_imported_model_matches_the_published_pipeline(tmp_path):
    state, raw = (
        create_published_state(),
        simulate_capture(load_scene(create_full_calibration(), "astronaut"), create_full_calibration()),
    )
    content = {"gen_state_dict": state, "opt": argparse.Namespace(lr=1e-4), "last_finished_epoch": 3}
    torch.save(content, tmp_path / "latest.tar", _use_new_zipfile_serialization=False)
    result = run_flatview("model", "import", tmp_path / "latest.tar", "--out", tmp_path / "imported.onnx")
    image = reconstructor("network", create_full_calibration(), model=result.stdout.strip())(raw)
    assert np.abs(image - run_published_pipeline(state, raw)).max() < 5e-3


def test_bare_data_parallel_state_dict_is_loaded(tmp_path):
    state = create_published_state()
    torch.save({f"module.{name}": tensor for name, tensor in state.items()}, tmp_path / "bare")
    assert torch.equal(
        load_published_generator(tmp_path / "bare").unet.head.weight, state["outc.conv.weight"]
    )


class FileCreatingObject:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def test_checkpoint_with_a_pickled_object_is_refused_without_executing_it(tmp_path):
    torch.save(
        {"gen_state_dict": create_published_state(), "x": FileCreatingObject(tmp_path / "created")},
        tmp_path / "bad.pt",
    )
    result = run_flatview("model", "import", tmp_path / "bad.pt", "--out", tmp_path / "a.onnx")
    assert "open, and only tensors are loaded" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["bad.pt"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"up2.up.bias": None}, "has no up2.up.bias"),
        ({"PhiL": torch.zeros(400, 256, 1)}, "PhiL has shape (400, 256, 1); expected (500, 256, 1)"),
        ({"bn.bias": torch.full((4,), torch.nan)}, "bn.bias holds values that are not finite"),
        ({"inc.conv.conv.0.bias": torch.zeros(1).expand(10**5)}, "width"),
    ],
)
def test_incompatible_state_dict_is_refused(tmp_path, change, message):
    torch.save(create_published_state() | change, tmp_path / "a.pt")
    assert message in run_flatview("model", "import", tmp_path / "a.pt", "--out", tmp_path / "a.onnx").stderr


@given(st.booleans(), st.integers(0, 1500), st.binary(max_size=4), st.booleans())
def test_corrupted_checkpoint_raises_flatview_error(tmp_path, is_zip, offset, patch, is_truncated):
    file = io.BytesIO()
    torch.save({"gen_state_dict": {"bn.bias": torch.ones(4)}}, file, _use_new_zipfile_serialization=is_zip)
    content = file.getvalue()
    offset %= len(content)
    (tmp_path / "a.pt").write_bytes(
        content[:offset] + patch + (b"" if is_truncated else content[offset + len(patch) :])
    )
    with pytest.raises(FlatviewError):
        load_published_generator(tmp_path / "a.pt")


@pytest.mark.parametrize("name", ["a.pt", "camera.mat"])
def test_output_never_replaces_an_input(tmp_path, name):
    torch.save(create_published_state(), tmp_path / "a.pt")
    save_calibration(create_small_calibration(), tmp_path / "camera.mat")
    content = (tmp_path / name).read_bytes()
    options = "--calibration", tmp_path / "camera.mat", "--out", tmp_path / name, "--overwrite"
    assert "one of the inputs" in run_flatview("model", "import", tmp_path / "a.pt", *options).stderr
    assert (tmp_path / name).read_bytes() == content
