"""Registry of each camera's calibration: one JSON file per camera in the configuration directory."""

import hashlib
import json
import logging
from pathlib import Path

from flatview.io.versions import check_format_version
from flatview.utils.directories import get_config_directory
from flatview.utils.errors import CalibrationError, FlatviewError, prefix_errors, translate_decode_errors
from flatview.utils.output import REPLACE_EXISTING, write_text

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
SIMULATOR_IDENTITY = "Simulated FlatCam"
RUN_MANIFEST_NAME = "run.json"


def register_calibration(
    camera_identity: str, path: Path, simulator_calibration_path: Path | None = None
) -> None:
    """Make `path` the default calibration of the camera with this `CameraInfo.identity`.

    For the simulator, `simulator_calibration_path` is the ground truth that `path` was measured from.
    """
    entry = {"format": FORMAT_VERSION, "camera": camera_identity, "calibration": str(path.resolve())}
    if simulator_calibration_path:
        entry["simulator_calibration"] = str(simulator_calibration_path.resolve())
    write_text(_get_entry_path(camera_identity), json.dumps(entry, indent=2), REPLACE_EXISTING)


def find_calibration(camera_identity: str) -> Path | None:
    """Return the camera's registered calibration, or None. Raise CalibrationError if the file is missing."""
    return _find_registered_path(camera_identity, "calibration")


def find_simulator_calibration() -> Path | None:
    """Return the ground truth that the simulator needs to match its registered calibration, or None.

    An entry without a ground truth yields the registered calibration itself, so the two always match.
    """
    return _find_registered_path(SIMULATOR_IDENTITY, "simulator_calibration")


def find_calibration_for_pairs(directory: Path | None) -> Path | None:
    """Return the registered calibration of the camera that collected the pairs in `directory`, or None."""
    if directory is None or not (manifest_path := directory / RUN_MANIFEST_NAME).is_file():
        return None
    with prefix_errors(manifest_path), translate_decode_errors("a run manifest"):
        camera_identity = str(json.loads(manifest_path.read_bytes())["camera"])
    return find_calibration(camera_identity)


def _get_entry_path(camera_identity: str) -> Path:
    digest = hashlib.sha256(camera_identity.encode()).hexdigest()
    return get_config_directory() / "cameras" / f"{digest[:16]}.json"


def _find_registered_path(camera_identity: str, key: str) -> Path | None:
    if not (entry_path := _get_entry_path(camera_identity)).is_file():
        return None
    try:
        with translate_decode_errors("a calibration registry entry"):
            entry = json.loads(entry_path.read_bytes())
            check_format_version(entry["format"], FORMAT_VERSION, "calibration registry")
            path = Path(entry.get(key, entry["calibration"]))
    except FlatviewError as error:
        logger.warning("Ignoring %s: %s", entry_path, error)
        return None
    if not path.is_file():
        raise CalibrationError(
            f"{path}: this calibration is registered for {camera_identity} but is missing; "
            f"restore it, specify another calibration, or delete {entry_path}"
        )
    return path
