import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flatview.inference.metadata import CameraSignature, parse_model_metadata
from flatview.optics.focus import refocus_calibration
from flatview.utils.errors import FileFormatError, FlatviewError
from support.cameras import create_full_calibration


def test_camera_signature_is_invariant_to_focus_and_scale():
    calibration = replace(create_full_calibration(0), distance_mm=320.0, gap_mm=1.2)
    rescaled = replace(calibration, left=-3 * calibration.left, right=np.roll(calibration.right, 2, axis=1))
    signature = CameraSignature.from_calibration(replace(calibration, camera="A"))
    signature.check_calibration(refocus_calibration(rescaled, 100))
    with pytest.raises(FlatviewError, match="masks differ"):
        signature.check_calibration(replace(calibration, right=create_full_calibration(1).right))
    with pytest.raises(FlatviewError, match=r"'A'.*'B'"):
        signature.check_calibration(replace(calibration, camera="B"))


def test_newer_format_version_is_refused():
    with pytest.raises(FileFormatError, match=r"99.*newer flatview"):
        parse_model_metadata('{"format": 99, "input": "holograms"}')


@given(st.sampled_from(["spectrum", "planes", "tikhonov"]), st.text(), st.booleans())
def test_valid_metadata_is_parsed(input_kind, name, stretch):
    metadata = parse_model_metadata(json.dumps({"input": input_kind, "name": name, "stretch": stretch}))
    assert (metadata.input, metadata.name, metadata.stretch) == (input_kind, name, stretch)


@given(st.text(max_size=15) | st.text().map(lambda text: json.dumps({"input": "planes", "camera": text})))
def test_invalid_metadata_is_refused(text):
    with pytest.raises(FileFormatError):
        parse_model_metadata(text)
