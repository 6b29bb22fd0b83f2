"""The Python that the manual of 0.4.0 shows."""

import dataclasses

import numpy as np

import flatview
from flatview.diagnose.diagnosis import diagnose
from flatview.optics.measurement import measure
from flatview.simulation.sensor import simulate_capture
from support.cameras import create_full_calibration, load_scene


def test_documented_python_runs(tmp_path):
    flatview.save_calibration(create_full_calibration(), tmp_path / "mine.mat", overwrite=False)
    calibration = flatview.load_calibration(path=str(tmp_path / "mine.mat"))
    assert isinstance(dataclasses.replace(calibration, left=2 * calibration.left), flatview.Calibration)
    raw = simulate_capture(load_scene(calibration), calibration)
    np.save(tmp_path / "take.npy", raw)
    (frame,) = flatview.open_frames(str(tmp_path / "take.npy"), once=True)
    assert (frame.name, frame.id, frame.settings.exposure_ms) == ("take.npy", 0, None)
    np.testing.assert_array_equal(frame.raw, raw)
    assert diagnose(measure(raw, calibration), calibration).advice.text.startswith("All is well")
    for method, options in (
        ("network", {"model": None, "remove_lamps": False}),
        ("tikhonov", {"lam": 1e-3, "remove_lamps": True, "focus_mm": 300}),
        ("tv", {}),
    ):
        reconstruct = flatview.reconstructor(method=method, calibration=calibration, **options)
        image = reconstruct(frame)
        assert (image.shape, image.dtype) == ((256, 256, 3), np.float32)
        assert 0 <= image.min() < image.max() <= 1
        np.testing.assert_array_equal(reconstruct(raw), image)
