"""The live window's persistent settings: `settings.json` in the configuration directory."""

import logging
from pathlib import Path

from pydantic import BaseModel, Field, JsonValue

from flatview.io.versions import check_format_version
from flatview.utils.directories import get_config_directory, get_documents_directory
from flatview.utils.errors import (
    FileFormatError,
    FlatviewError,
    format_error,
    prefix_errors,
    translate_decode_errors,
)
from flatview.utils.files import find_unused_path
from flatview.utils.output import REPLACE_EXISTING, write_text

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
_MAX_FILE_SIZE = 1_000_000
_VERSION_1_DEFAULT_WEIGHT = 3e-4  # version 1 stores this λ when the user has not chosen one


class ViewerSettings(BaseModel, allow_inf_nan=False, populate_by_name=True):
    """The schema of the file. A field's key is its alias, if it has one."""

    format_version: int = Field(default=1, alias="format")
    regularization_weight: float | None = Field(default=None, gt=0, alias="lam")  # None: automatic
    levels_locked: bool = False
    stretch_raw: bool = False
    exposures: dict[str, tuple[float | None, float | None]] = {}  # camera identity: (exposure_ms, gain_db)
    open_directory: str = Field(default="", alias="open_folder")
    save_directory: str = Field(default="", alias="save_folder")
    geometry: str = ""  # QMainWindow.saveGeometry(), hexadecimal
    window_state: str = Field(default="", alias="docks")  # QMainWindow.saveState(), hexadecimal
    features: dict[str, JsonValue] = {}  # values that a single feature owns

    @property
    def output_directory(self) -> Path:
        return Path(self.save_directory) if self.save_directory else get_documents_directory()


def get_settings_path() -> Path:
    return get_config_directory() / "settings.json"


def load_settings() -> ViewerSettings:
    """Return the stored settings. An unreadable file is renamed, and the defaults are returned."""
    path = get_settings_path()
    if not path.is_file():
        return ViewerSettings()
    try:
        with prefix_errors(path), translate_decode_errors("a settings file"):
            if (size := path.stat().st_size) > _MAX_FILE_SIZE:
                raise FileFormatError(f"has {size:,} bytes; expected at most {_MAX_FILE_SIZE:,}")
            settings = ViewerSettings.model_validate_json(path.read_text(encoding="utf-8-sig"))
            check_format_version(settings.format_version, FORMAT_VERSION, "settings")
    except FlatviewError as error:
        backup_path = path.rename(find_unused_path(path.with_suffix(".unreadable")))
        logger.warning("%s. The file was renamed to %s; using the defaults.", error, backup_path.name)
        return ViewerSettings()
    if settings.format_version == 1 and settings.regularization_weight == _VERSION_1_DEFAULT_WEIGHT:
        settings.regularization_weight = None
    return settings


def save_settings(settings: ViewerSettings) -> None:
    """Store `settings` in the current format version. A failure is logged as a warning."""
    settings.format_version = FORMAT_VERSION
    try:
        write_text(get_settings_path(), settings.model_dump_json(indent=2, by_alias=True), REPLACE_EXISTING)
    except (OSError, FlatviewError) as error:
        logger.warning("The settings were not saved: %s", format_error(error))
