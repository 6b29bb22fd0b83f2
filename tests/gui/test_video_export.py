import av
import numpy as np
from PyQt5.QtWidgets import QFileDialog

from flatview.gui.colour import ColourControls
from flatview.gui.recording import RecordControls
from flatview.gui.video_export import VideoExportDialog, VideoExportFeature


def test_video_has_the_chosen_frames_and_the_colour_of_the_window(
    open_window, wait_until, monkeypatch, tmp_path
):
    window = open_window(fps=60)
    action, recording = window.get_feature(VideoExportFeature).action, window.get_feature(RecordControls)
    action.trigger()
    assert "from a recording" in window.notifier.get_banner("error")
    recording.toggle_recording()
    wait_until(lambda: recording.controller.get_status().frame_count >= 12)
    recording.toggle_recording()
    wait_until(lambda: recording.reports)
    window.get_feature(ColourControls).saturation.spin_box.setValue(0)
    (output_directory := tmp_path / "videos").mkdir()

    def start_export(dialog, name):
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(output_directory / name), ""))
        dialog.start_button.click()

    action.trigger()
    dialog = window.findChild(VideoExportDialog)
    start_export(dialog, "take.1")
    wait_until(lambda: "suffix" in dialog.error_label.text())
    for box, value in ((dialog.first_box, 3), (dialog.last_box, 9), (dialog.step_box, 2)):
        box.setValue(value)
    dialog.right_box.setCurrentIndex(0)
    start_export(dialog, "take")
    wait_until(lambda: "take.mp4: 4 frames" in window.statusBar().currentMessage())
    with av.open(str(output_directory / "take.mp4")) as container:
        images = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    assert images.shape == (4, 544, 512, 3)
    assert images.std() > 20
    assert np.ptp(images, axis=3).max() <= 3

    action.trigger()
    dialog = window.findChildren(VideoExportDialog)[-1]
    start_export(dialog, "cancelled.gif")
    dialog.reject()
    assert [path.name for path in output_directory.iterdir()] == ["take.mp4"]
