"""Snapshots: a directory with the raw frame, each pane's image, its linear image and their metadata."""

import json
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from flatview.camera.base import CameraInfo
from flatview.io.images import get_raw_suffix, write_image, write_raw_image
from flatview.live.result import LiveResult, PaneView
from flatview.processing.image_file import describe_image, write_image_with_metadata
from flatview.utils.files import find_unused_path
from flatview.utils.output import write_text

FORMAT_VERSION = 1


def save_snapshot(result: LiveResult, info: CameraInfo, parent_directory: Path) -> Path:
    """Write `result`, captured by the source `info`, to a new directory and return its path."""
    frame, pipeline, save_time = result.frame, result.pipeline, datetime.now().astimezone()
    directory = find_unused_path(parent_directory / f"snapshot-{save_time:%Y%m%d-%H%M%S}")
    directory.mkdir(parents=True)
    write_raw_image(directory / f"raw{get_raw_suffix(frame)}", replace(frame, bayer=result.bayer))
    image_names = []
    for view in result.views:
        image_path = find_unused_path(directory / f"{view.config.method}.png")
        write_image(image_path, view.render_file_image())
        image_names.append(image_path.name)
        if view.has_linear_output:
            _write_linear_image(image_path.with_name(f"{image_path.stem}-linear.tiff"), view, result)
    if background := result.background:
        write_raw_image(
            directory / f"background{get_raw_suffix(background)}", replace(background, bayer=result.bayer)
        )
    metadata = {
        "format": FORMAT_VERSION,
        "saved": save_time.isoformat(timespec="seconds"),
        "source": info.identity,
        "simulated": info.simulated,
        "frame": frame.name or frame.id,
        "bayer": result.bayer,
        "exposure_ms": frame.settings.exposure_ms,
        "gain_db": frame.settings.gain_db,
        "fps": frame.settings.fps,
        "frames_averaged": result.averaged_count,
        "lambda": next(
            (v.regularization_weight for v in result.views if v.config.method == "tikhonov"), None
        ),
        "calibration": pipeline.calibration_path and str(pipeline.calibration_path),
        "focus_mm": pipeline.focus_mm,
        "model_sha256": pipeline.model.sha256,
        "colour": vars(pipeline.calibration.colour_settings),
        "background": result.background and vars(result.background.settings),
        "panes": [
            {"image": name, "title": view.title, "description": view.subtitle}
            for name, view in zip(image_names, result.views, strict=True)
        ],
    }
    write_text(directory / "snapshot.json", json.dumps(metadata, indent=2))
    return directory


def _write_linear_image(path: Path, view: PaneView, result: LiveResult) -> None:
    reconstruction = view.reconstruct_linear()
    metadata = describe_image(
        view.pipeline, view.config.method, view.regularization_weight, result.frame, reconstruction
    )
    metadata = metadata.model_copy(
        update={"frames_averaged": metadata.frames_averaged * result.averaged_count}
    )
    write_image_with_metadata(path, view.pipeline.tone_mapper.render_linear(reconstruction), metadata)
