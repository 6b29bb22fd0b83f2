"""Conversion of the FlatNet authors' published checkpoints to ONNX."""

import argparse
import math
import pickle
import re
import warnings
from dataclasses import asdict
from pathlib import Path
from zipfile import is_zipfile

import torch
from torch import Tensor

from flatview.inference.metadata import CameraSignature, InputGeometry, ModelMetadata
from flatview.io.calibration_file import load_separable_calibration
from flatview.training.config import MAX_WIDTH
from flatview.training.export.paper import export_generator
from flatview.training.networks.paper import Generator, GeneratorConfig
from flatview.utils.errors import FileFormatError, ShapeError, prefix_errors, translate_decode_errors
from flatview.utils.output import OutputGuard

MAX_CHECKPOINT_BYTES = 4 * 2**30
PUBLISHED_GEOMETRY = InputGeometry(
    crop_shape=(500, 620), sensor_shape=(1024, 1280), angle=math.degrees(0.00174), pivot="corner"
)
_PUBLISHED_PREFIXES = {
    "inversion.left": "PhiL",
    "inversion.right": "PhiR",
    "unet.norm": "bn",
    "unet.stem": "inc.conv.conv",
    "unet.head": "outc.conv",
    **{f"unet.down.{level}": f"down{level + 1}.mpconv.0.conv" for level in range(4)},
    **{f"unet.up.{level}": f"up{level + 1}.up" for level in range(4)},
    **{f"unet.merge.{level}": f"up{level + 1}.conv.conv" for level in range(4)},
}
_PREFIX_PATTERN = re.compile("|".join(map(re.escape, _PUBLISHED_PREFIXES)))


def import_checkpoint(
    checkpoint_path: Path, output_path: Path, calibration_path: Path | None = None, overwrite: bool = False
) -> float:
    """Convert a checkpoint, and return the maximum difference between ONNX Runtime and torch.

    With `calibration_path`, the model accepts only calibrations of that camera.
    """
    guard = OutputGuard([checkpoint_path, calibration_path], overwrite)
    guard.check_file(output_path)
    camera = (
        CameraSignature.from_calibration(load_separable_calibration(calibration_path))
        if calibration_path
        else None
    )
    generator = load_published_generator(checkpoint_path)
    metadata = ModelMetadata(
        input="planes",
        name=f"FlatNet, imported from {checkpoint_path.name}",
        design=asdict(generator.config),
        camera=camera,
        geometry=PUBLISHED_GEOMETRY,
        stretch=True,
    )
    return export_generator(generator, output_path, metadata, guard)


def load_published_generator(path: Path) -> Generator:
    """Load a checkpoint with torch's restricted loader, which executes nothing from the file."""
    with prefix_errors(path):
        return _build_generator(_read_state_dict(path))


def _read_state_dict(path: Path) -> dict[str, Tensor]:
    allowed_types = torch.serialization.safe_globals([argparse.Namespace])
    with translate_decode_errors("a PyTorch checkpoint"), allowed_types, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if path.stat().st_size > MAX_CHECKPOINT_BYTES:
            raise FileFormatError("exceeds the size limit of 4 GB for a checkpoint")
        try:
            content = torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:  # torch's own message recommends an unsafe load
            names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zipfile(path) else []
            cause = f"holds {', '.join(names)}" if names else "is damaged or holds other objects"
            raise FileFormatError(f"{cause}, and only tensors are loaded") from error
    state = content.get("gen_state_dict", content) if isinstance(content, dict) else None
    if not isinstance(state, dict):
        raise FileFormatError("holds no state dict")
    return {
        str(name).removeprefix("module."): value for name, value in state.items() if isinstance(value, Tensor)
    }


def _build_generator(state: dict[str, Tensor]) -> Generator:
    def get_tensor(name: str) -> Tensor:
        if name not in state:
            raise FileFormatError(f"has no {name}, so it is not a FlatNet generator for the FlatCam")
        return state[name]

    width = get_tensor("inc.conv.conv.0.bias").numel()
    if not 1 <= width <= MAX_WIDTH:
        raise ShapeError(f"width is {width}; expected 1 to {MAX_WIDTH}")
    with torch.device("meta"):  # allocates nothing: every tensor is assigned below
        generator = Generator(GeneratorConfig(width))
    weights = {}
    for name, expected in generator.state_dict().items():
        if name.endswith(("num_batches_tracked", "left_start")):  # neither affects the output
            weights[name] = torch.zeros_like(expected, device="cpu")
            continue
        published_name = _PREFIX_PATTERN.sub(lambda match: _PUBLISHED_PREFIXES[match[0]], name)
        tensor = get_tensor(published_name)
        shape = (*expected.shape, 1) if name.startswith("inversion") else tuple(expected.shape)
        if tensor.shape != shape:
            raise ShapeError(f"{published_name} has shape {tuple(tensor.shape)}; expected {shape}")
        if not tensor.isfinite().all():
            raise FileFormatError(f"{published_name} holds values that are not finite")
        weights[name] = tensor.reshape(expected.shape).to(expected.dtype)
    generator.load_state_dict(weights, assign=True)
    return generator.eval()
