"""The trigger controls and the node browser, on the fake SDK."""

import pytest
from PyQt5.QtCore import Qt

from flatview.camera.mode import AcquisitionMode
from flatview.gui.nodes import NodeBrowser
from flatview.gui.trigger import TriggerControls
from support.cameras import create_small_calibration
from support.fake_pyspin import FakeCamera


@pytest.fixture
def window(fake_sdk, open_window):
    fake_sdk.cameras[0] = FakeCamera(shape=create_small_calibration().frame_shape)
    return open_window("spinnaker")


def select_entry(box, text):
    box.setCurrentText(text)
    box.activated.emit(box.currentIndex())


def type_text(qtbot, edit, text):
    edit.selectAll()
    qtbot.keyClicks(edit, text)
    qtbot.keyClick(edit, Qt.Key_Return)


def test_trigger_controls_set_the_mode_and_send_one_bracket(window, qtbot, wait_until):
    controls, capture = window.get_feature(TriggerControls), window.state.session.capture
    select_entry(controls.source_box, "Software")
    select_entry(controls.strobe_box, "Line1")
    type_text(qtbot, controls.bracket_edit, "2, 8")
    expected = AcquisitionMode("software", strobe="line1", bracket_ms=[2, 8])
    wait_until(lambda: capture.mode == expected and controls.send_action.isEnabled())
    assert "waits for a trigger" in window.notifier.get_banner("trigger")
    frame_count = capture.frame_count
    controls.send_action.trigger()
    wait_until(lambda: capture.frame_count == frame_count + 2)

    type_text(qtbot, controls.bracket_edit, "2, 8000")
    wait_until(lambda: "8000 ms" in window.notifier.get_banner("error"))
    wait_until(lambda: controls.bracket_edit.text() == "2, 8")
    assert capture.mode == expected


def test_node_browser_searches_and_writes(window, fake_sdk, qtbot, wait_until):
    browser = window.get_feature(NodeBrowser)

    def search_nodes(text):
        browser.search_edit.setText(text)
        items = [
            item for item in browser.tree.findItems("", Qt.MatchContains | Qt.MatchRecursive) if item.parent()
        ]
        browser.tree.setCurrentItem(items[0])
        return [item.text(0) for item in items]

    browser.toggle_action.trigger()
    wait_until(browser.tree.topLevelItemCount)
    assert search_nodes("pixelformat") == ["PixelFormat"]
    assert not browser.write_button.isEnabled()
    assert "depend on the format" in browser.details_label.text()
    assert search_nodes("delay trig") == ["TriggerDelay"]
    browser.value_box.setCurrentText("250")
    qtbot.keyClick(browser.value_box, Qt.Key_Return)
    wait_until(lambda: browser.tree.currentItem().text(1) == "250 us")
    assert window.state.session.capture.node_changes == ["TriggerDelay = 250.0"]
    assert fake_sdk.cameras[0]["TriggerDelay"] == 250

    window.state.change_session(lambda: window.state.session.open_source("sim:still"))
    wait_until(lambda: not browser.toggle_action.isEnabled())
    assert browser.dock.isHidden()
