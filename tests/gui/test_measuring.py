"""The measuring tools of the live window."""

import csv

import numpy as np
import pytest
from PyQt5.QtWidgets import QFileDialog

from flatview.diagnose.mtf import measure_edge
from flatview.diagnose.regions import select_channel
from flatview.gui.measure.feature import MeasureFeature
from flatview.live.measuring import Selection
from support.windows import drag_on_pane


@pytest.fixture
def window(open_window):
    return open_window("sim:edge", fps=10)


@pytest.fixture
def export_rows(window, wait_until, monkeypatch, tmp_path):
    """Return a function that exports the measurement, and returns the measured result and the CSV rows."""

    def export():
        feature, path = window.get_feature(MeasureFeature), tmp_path / "export.csv"
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(path), ""))
        result, _ = feature.measured
        feature.export_action.trigger()
        wait_until(path.exists)
        with path.open(encoding="utf-8-sig", newline="") as file:
            return result, list(csv.DictReader(file))

    return export


def test_profile_is_drawn_edited_and_exported_in_linear_units(window, wait_until, export_rows):
    feature, pane = window.get_feature(MeasureFeature), window.panes.views[1]
    feature.toggle_action.trigger()
    drag_on_pane(pane, (20, 4), (20, 40))
    drag_on_pane(pane, (20, 40), (20, 60))  # an end
    drag_on_pane(pane, (20, 30), (32, 30))  # the whole line
    wait_until(lambda: feature.measured and feature.measured[1][1].values["Length"] == "56.0 px")
    result, rows = export_rows()
    for side, view in zip(("left", "right"), result.views, strict=True):
        green = [float(row["green"]) for row in rows if row["pane"] == side]
        np.testing.assert_allclose(green, view.render_linear_image()[32, 4:61, 1], atol=1e-5)
    assert float(feature.panel.table.item(4, 2).text().split()[0]) == pytest.approx(32, abs=2)  # the FWHM


def test_region_statistics_are_those_of_the_linear_image(window, wait_until, export_rows):
    feature = window.get_feature(MeasureFeature)
    feature.actions["statistics"].trigger()
    feature.channel_box.setCurrentText("Red")
    drag_on_pane(window.panes.views[0], (40, 42), (25, 22))
    wait_until(lambda: feature.measured)
    result, rows = export_rows()
    red = result.views[1].render_linear_image()[25:41, 22:43, 0]
    (row,) = (row for row in rows if (row["pane"], row["channel"]) == ("right", "red"))
    assert [float(row[key]) for key in ("mean", "std", "pixel_count")] == pytest.approx(
        [red.mean(), red.std(ddof=1), red.size], rel=1e-4
    )
    assert float(feature.panel.table.item(0, 2).text()) == pytest.approx(red.mean(), rel=0.02)


def test_edge_is_found_and_measured_live_until_the_dock_closes(window, wait_until, export_rows):
    feature = window.get_feature(MeasureFeature)
    feature.actions["edge"].trigger()
    wait_until(lambda: feature.measured and feature.measured[1][1].edge)
    region = feature.measured[1][1].edge.region
    result, rows = export_rows()
    expected = measure_edge(select_channel(result.views[1].render_linear_image()), region)
    assert float(rows[-1]["mtf50"]) == pytest.approx(expected.mtf50, abs=1e-6)
    wait_until(lambda: feature.measured[0] is not result)

    selection = feature.tools["edge"].selection
    feature.find_action.trigger()
    wait_until(lambda: feature.tools["edge"].selection != selection)

    feature.tools["edge"].selection = None
    drag_on_pane(window.panes.views[0], (25, 25), (39, 39))
    wait_until(
        lambda: (
            "Both panes" in feature.panel.message_label.text()
            or "Tikhonov" in feature.panel.message_label.text()
        )
    )
    assert "no usable edge" in feature.panel.message_label.text()
    assert feature.measured[1][1].curve is None

    feature.toggle_action.trigger()
    assert window.panes.tools.active_tool is None
    assert feature.measured is None


def test_selection_covers_the_same_part_of_an_image_of_another_size():
    assert Selection((47, 16), (16, 31), (64, 64)).get_region((64, 64)) == (16, 16, 32, 16)
    assert Selection((0, 0), (255, 127), (256, 256)).get_region((64, 128)) == (0, 0, 64, 64)
