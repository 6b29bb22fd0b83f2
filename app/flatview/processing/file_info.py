"""Descriptions of captures, recordings, calibrations and models. The keys are those of the JSON output."""

import json
from pathlib import Path

import numpy as np

from flatview.io.calibration_file import load_calibration
from flatview.io.frames import FrameSequence, is_recording, open_frames
from flatview.io.recording.reader import Recording
from flatview.io.units import format_bytes, format_duration, format_settings
from flatview.optics.bayer import get_plane_views
from flatview.optics.calibration import BaseCalibration
from flatview.optics.frame import FULL_SCALE, Frame, PlanarFrame, RGBFrame
from flatview.utils.errors import (
    FlatviewError,
    format_count,
    format_shape,
)

Description = dict[str, object]
_MAX_LISTED_EVENTS = 20
_MODEL_DETAIL_KEYS = ("inputs", "metadata")  # only in the JSON output
_MODEL_INPUTS = {
    "spectrum": "the SVD coefficients of a frame",
    "planes": "the cropped planes of a frame",
    "tikhonov": "the Tikhonov solution",
}
_OPTIONAL_CALIBRATION_FIELDS = (
    "dark gain hot_pixels colour_matrix row_falloff column_falloff scene_blur psf alignment falloff"
)


def describe_path(
    path: Path, bit_depth: int | None = None, calibration: BaseCalibration | None = None
) -> Description:
    """Return the known properties of `path` as JSON values, in display order."""
    suffix = "" if path.is_dir() else path.suffix.lower()
    if is_recording(path):
        description = _describe_recording(Recording(path))
    elif suffix == ".onnx":
        description = _describe_model(path)
    else:
        try:
            with open_frames(path, bit_depth=bit_depth, calibration=calibration) as frames:
                description = _describe_captures(frames)
        except FlatviewError:
            if suffix != ".mat":
                raise
            description = _describe_calibration(load_calibration(path))
    return {key: value for key, value in description.items() if value not in (None, "", [])}


def format_description(description: Description) -> str:
    rows = []
    for key, value in description.items():
        if description["kind"] == "model" and key in _MODEL_DETAIL_KEYS:
            continue
        if isinstance(value, dict):
            value = [f"{name}: {item}" for name, item in value.items()]
        lines = map(str, value) if isinstance(value, list) else str(value).splitlines()
        # Notes are untrusted text, and must not send escape sequences to the terminal.
        printable_lines = ("".join(char if char.isprintable() else " " for char in line) for line in lines)
        rows.append(f"{key.replace('_', ' '):<15} " + f"\n{'':<16}".join(printable_lines))
    return "\n".join(rows)


def _describe_recording(recording: Recording) -> Description:
    header, camera, end_event = recording.header, recording.header.camera, recording.end_event
    events = [
        f"frame {event.frames}: {event.event}: {event.text}"
        for event in recording.events
        if event.event not in ("start", "end")
    ]
    if len(events) > _MAX_LISTED_EVENTS:
        events[_MAX_LISTED_EVENTS:] = [f"and {len(events) - _MAX_LISTED_EVENTS:,} more in events.jsonl"]
    lost_count = max(end_event.frames - len(recording), 0) if end_event else 0
    return {
        "kind": "recording",
        "format_version": header.format_version,
        "started": header.started,
        "ended": end_event.text if end_event else "not closed: cut short, or still being written",
        "camera": f"{camera.model} {camera.serial}".strip(),
        "simulated": header.simulated,
        "frames": len(recording),
        "missing": sum(event.missing for event in recording.events) + lost_count,
        "damage": recording.damage,
        "shape": format_shape(camera.shape),
        "bayer": camera.bayer,
        "duration": format_duration(recording.duration_s),
        "fps": recording.fps and round(recording.fps, 3),
        "interval_s": header.interval_s,
        "size": format_bytes(recording.byte_count),
        "settings": format_settings(header.settings),
        "focus_mm": header.focus_mm,
        "calibration": recording.calibration_path and str(recording.calibration_path),
        "model_sha256": header.model_sha256,
        "notes": header.notes,
        "events": events,
    }


def _describe_captures(frames: FrameSequence) -> Description:
    files = {path for path in frames.input_paths if not path.is_dir()}
    errors: list[FlatviewError] = []
    for index in range(len(frames)):
        try:
            frame = frames[index]
        except FlatviewError as error:
            errors.append(error)
            continue
        return {
            "kind": "folder of captures" if frames.path.is_dir() else "capture",
            "files": len(files) if frames.path.is_dir() else None,
            "frames": len(frames),
            "size": format_bytes(sum(file.stat().st_size for file in files if file.exists())),
            "first_frame": frame.name if len(frames) > 1 else None,
            **_describe_pixels(frame),
            "bayer": frame.bayer,
            "unreadable": errors
            and f"{format_count(len(errors), 'frame')} before it; the first is {errors[0]}",
        }
    raise errors[0]


def _describe_pixels(frame: Frame) -> Description:
    raw = frame.raw
    if isinstance(frame, PlanarFrame):
        return {"shape": f"{format_shape(raw.shape)} cropped planes", "mean": round(float(raw.mean()), 4)}
    scale = 65535 if raw.dtype == np.uint16 else 1
    is_rgb = isinstance(frame, RGBFrame)
    tiles = [] if is_rgb else get_plane_views(raw, "BGGR")
    return {
        "shape": f"{format_shape(raw.shape)} {'RGB' if is_rgb else 'raw mosaic'}",
        "mean": round(float(raw.mean()) / scale, 4),
        "tile_means": " ".join(f"{view.mean() / scale:.4f}" for view in tiles if view.size),
        "at_full_scale": f"{np.mean(raw >= FULL_SCALE * scale / 65535):.3%}",
    }


def _describe_calibration(calibration: BaseCalibration) -> Description:
    optional_fields = _OPTIONAL_CALIBRATION_FIELDS.split()
    angle = getattr(calibration, "angle", None)
    return {
        "kind": "calibration",
        "camera": calibration.camera,
        "sensor": calibration.sensor_shape and format_shape(calibration.sensor_shape),
        "bayer": calibration.bayer
        if calibration.raw_shape == calibration.frame_shape
        else "none: RGB frames",
        "measurement": format_shape((getattr(calibration, "channel_count", 4), *calibration.crop_shape)),
        "scene": format_shape(calibration.scene_shape),
        "roi": " ".join(map(str, getattr(calibration, "roi", None) or ())),
        "binning": getattr(calibration, "binning", None),
        "angle_degrees": angle and round(angle, 4),
        "white_balance": " ".join(f"{gain:.3g}" for gain in calibration.white_balance),
        "saturation": calibration.saturation,
        "gamma": calibration.gamma,
        "black_level": calibration.black_level,
        "distance_mm": calibration.distance_mm,
        "gap_mm": calibration.gap_mm,
        "also_holds": ", ".join(
            name for name in optional_fields if getattr(calibration, name, None) is not None
        ),
        "provenance": calibration.provenance,
    }


def _describe_model(path: Path) -> Description:
    # These are slow to import.
    from flatview.inference.metadata import read_model_metadata
    from flatview.inference.session import OnnxModel

    model = OnnxModel(path, thread_count=1)
    description: Description = {"kind": "ONNX model, not made for flatview"}
    if model.metadata:
        metadata = read_model_metadata(model)
        camera, geometry = metadata.camera, metadata.geometry
        camera_text = camera and f"only {camera.name or 'the camera that it was trained for'}"
        description = {
            "kind": "model",
            "name": metadata.name,
            "takes": _MODEL_INPUTS.get(metadata.input, metadata.input),
            "camera": camera_text
            or ("only the one that it was trained for" if metadata.input == "planes" else "any calibration"),
            "crop": geometry and f"{format_shape(geometry.crop_shape)}, rotated by {geometry.angle:g}°",
            "scene": camera and format_shape(camera.scene_shape),
            "perceptual": "yes: it may add plausible texture" if metadata.perceptual else "no",
        }
    return description | {
        "size": format_bytes(path.stat().st_size),
        "sha256": model.sha256,
        "runs_on": model.device,
        "inputs": [f"{name} {format_shape(shape)}" for name, shape in model.input_shapes.items()],
        "metadata": json.loads(model.metadata or "null"),
    }
