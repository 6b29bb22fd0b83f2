"""Reconstructed images on disk, with a JSON file that records how each was made."""

import hashlib
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from pydantic import BaseModel, Field

from flatview.io.images import TIFF_SUFFIXES, write_image
from flatview.optics.frame import Frame
from flatview.processing.pipeline import Pipeline
from flatview.reconstruct.base import Reconstruction
from flatview.utils.output import KEEP_EXISTING, OutputGuard, write_atomically, write_text

FORMAT_VERSION = 1
LINEAR_SUFFIXES = (*TIFF_SUFFIXES, ".npy")


class ImageMetadata(BaseModel, frozen=True):
    """How an image was made. The stored keys are the field names or their aliases; None is unknown."""

    format: int = FORMAT_VERSION
    software: str = f"flatview {version('flatview')}"
    image: str = ""  # the name of the image file
    linear: bool = False  # float32 camera RGB that is proportional to the light
    frame: str | int
    exposure_ms: float | None
    gain_db: float | None
    method: str
    regularization_weight: float | None = Field(serialization_alias="lambda")
    focus_mm: float
    autofocus: bool
    sources_removed: int
    frames_averaged: float
    calibration: str | None
    calibration_sha256: str
    model: str | None
    model_sha256: str | None


def hash_calibration(pipeline: Pipeline) -> str:
    """Return the SHA-256 of the calibration's file, or of its fields if it has no file."""
    if (path := pipeline.calibration_path) and path.is_file():
        return hashlib.sha256(path.read_bytes()).hexdigest()
    digest = hashlib.sha256()
    for name, value in sorted(vars(pipeline.base_calibration).items()):
        digest.update(name.encode())
        digest.update(value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode())
    return digest.hexdigest()


def describe_image(
    pipeline: Pipeline,
    method: str,
    regularization_weight: float | None,
    frame: Frame,
    reconstruction: Reconstruction,
    *,
    autofocus: bool = False,
    calibration_sha256: str | None = None,
) -> ImageMetadata:
    """Return the metadata of `reconstruction`. For many frames, pass the result of `hash_calibration`."""
    uses_model = method == "network"
    return ImageMetadata(
        frame=frame.name or frame.id,
        exposure_ms=frame.settings.exposure_ms,
        gain_db=frame.settings.gain_db,
        method=method,
        regularization_weight=regularization_weight,
        focus_mm=pipeline.focus_mm or pipeline.calibration.focus_distance_mm,
        autofocus=autofocus,
        sources_removed=len(reconstruction.sources),
        frames_averaged=round(reconstruction.temporal_depth, 2),
        calibration=str(pipeline.calibration_path) if pipeline.calibration_path else None,
        calibration_sha256=calibration_sha256 or hash_calibration(pipeline),
        model=str(pipeline.model_path) if uses_model else None,
        model_sha256=pipeline.model.sha256 if uses_model else None,
    )


def get_metadata_path(image_path: Path) -> Path:
    """Return NAME.json, or NAME.SUFFIX.json if NAME.json exists and does not describe this image."""
    path, qualified_path = image_path.with_suffix(".json"), image_path.with_name(f"{image_path.name}.json")
    try:
        is_own = not path.exists() or json.loads(path.read_bytes())["image"] == image_path.name
    except (OSError, ValueError, LookupError, TypeError):
        is_own = False
    return path if is_own and not qualified_path.exists() else qualified_path


def write_image_with_metadata(
    path: Path, image: np.ndarray, metadata: ImageMetadata, guard: OutputGuard = KEEP_EXISTING
) -> dict[str, Any]:
    """Write RGB `image` and its JSON file, and return the latter's content.

    LINEAR_SUFFIXES store exact float32, and the others 8 bits.
    """
    suffix, metadata_path = path.suffix.lower(), get_metadata_path(path)
    guard.check_file(metadata_path)
    metadata = metadata.model_copy(update={"image": path.name, "linear": suffix in LINEAR_SUFFIXES})
    stored = metadata.model_dump(by_alias=True)
    text = json.dumps(stored, indent=2)  # ASCII, as a TIFF description must be
    if metadata.linear:
        samples = image.astype(np.float32, copy=False)
        with write_atomically(path, guard) as temporary_path, temporary_path.open("wb") as file:
            if suffix == ".npy":
                np.save(file, samples)
            else:
                tifffile.imwrite(file, samples, photometric="rgb", description=text, metadata=None)
    else:
        write_image(path, image, guard)
    write_text(metadata_path, text + "\n", guard)
    return stored
