"""The window with a convolution calibration."""

import flatview
from support.psf_cameras import ROI, create_psf_test_calibration


def test_window_shows_both_panes_for_rgb_frames(open_window, tmp_path):
    flatview.save_calibration(create_psf_test_calibration(), tmp_path / "psf.mat")
    result = open_window(calibration=tmp_path / "psf.mat").state.result
    assert result.frame.raw.ndim == 3
    assert [view.pixels.shape for view in result.views] == [(*ROI[2:], 3)] * 2
