import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flatview.live.settings import ViewerSettings, get_settings_path, load_settings, save_settings

KEYS = list(ViewerSettings().model_dump(by_alias=True))
JSON_VALUES = st.recursive(st.none() | st.floats() | st.text() | st.integers(), st.lists, max_leaves=3)


@pytest.mark.parametrize("weight", [None, 3e-4, 0.002, 40.0])
def test_settings_round_trip(weight):
    exposures = {"Flea3 1": (2.5, None)}
    settings = ViewerSettings(regularization_weight=weight, save_directory="mes données", exposures=exposures)
    save_settings(settings)
    assert load_settings() == settings


@given(st.binary() | st.dictionaries(st.sampled_from(KEYS), JSON_VALUES).map(json.dumps).map(str.encode))
def test_any_settings_file_is_loaded_or_renamed_intact(content):
    path = get_settings_path()
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    weight = load_settings().regularization_weight
    assert weight is None or 0 < weight < float("inf")
    assert content in [other.read_bytes() for other in path.parent.iterdir()]


def test_newer_settings_file_is_renamed_with_a_warning(caplog):
    path = get_settings_path()
    path.parent.mkdir(exist_ok=True)
    path.write_text('{"format": 99, "stretch_raw": true}')
    assert load_settings() == ViewerSettings()
    assert "newer flatview" in caplog.text
    assert not path.exists()
