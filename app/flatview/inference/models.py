"""Loading reconstruction networks by path or by bundled name."""

from pathlib import Path

from flatview.inference.metadata import read_model_metadata
from flatview.inference.session import Device, OnnxModel, get_bundled_model_path

DEFAULT_MODEL = "flatnet.onnx"
BUNDLED_MODELS = {"live": DEFAULT_MODEL, "quality": "quality.onnx", "psf": "psf.onnx"}


def resolve_model_path(model: Path | str | None) -> Path:
    """Return the file of `model`: a path, a key of BUNDLED_MODELS, or None for the live network."""
    if model is None:
        return get_bundled_model_path(DEFAULT_MODEL)
    if str(model) in BUNDLED_MODELS and not Path(model).is_file():
        return get_bundled_model_path(BUNDLED_MODELS[str(model)])
    return Path(model)


def load_model(
    path: Path | str | None = None,
    thread_count: int | None = None,
    device: Device = "auto",
    reduced_precision: bool = True,
) -> OnnxModel:
    """Load a reconstruction network, and validate its metadata."""
    model = OnnxModel(resolve_model_path(path), thread_count, device, reduced_precision)
    read_model_metadata(model)
    return model
