"""Settings files written by release 0.4.0."""

import json
import shutil
from pathlib import Path

from flatview.live.settings import get_settings_path, load_settings, save_settings

DATA_DIRECTORY = Path(__file__).parent / "data" / "settings"


def load_release_settings(name):
    get_settings_path().parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(DATA_DIRECTORY / name, get_settings_path())
    return load_settings()


def test_default_weight_of_the_release_means_automatic():
    assert json.loads((DATA_DIRECTORY / "default.json").read_text("utf-8"))["lam"] == 3e-4
    assert load_release_settings("default.json").regularization_weight is None


def test_every_value_is_loaded_and_saved_under_its_key():
    settings = load_release_settings("customised.json")
    assert (settings.regularization_weight, settings.output_directory) == (0.002, Path("mes données"))
    save_settings(settings)
    expected = json.loads((DATA_DIRECTORY / "customised.json").read_text("utf-8"))
    assert json.loads(get_settings_path().read_text("utf-8")) == expected | {"format": 2}
