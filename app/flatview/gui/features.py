"""The list of the live window's features. To add one, subclass `Feature` and add a line here."""

from flatview.gui.about import HelpFeature
from flatview.gui.calibrate.features import CalibrationFeature, FocusControls
from flatview.gui.calibrate.saving import SaveCalibrationFeature
from flatview.gui.calibrate.sensor_correction import SensorCorrectionControls
from flatview.gui.colour import ColourControls
from flatview.gui.controls import CameraControls, ReconstructionControls
from flatview.gui.diagnostics.comparison import ComparisonFeature
from flatview.gui.diagnostics.feature import DiagnosticsFeature
from flatview.gui.display import DisplayFeature
from flatview.gui.exposure import AutoExposureControls
from flatview.gui.feature import Feature
from flatview.gui.figure import FigureFeature
from flatview.gui.layout import ViewerPanes, WindowLayout
from flatview.gui.measure.feature import MeasureFeature
from flatview.gui.nodes import NodeBrowser
from flatview.gui.notifier import Notifier
from flatview.gui.opening import OpenFeature
from flatview.gui.pane_controls import PaneControls
from flatview.gui.playback import PlaybackControls
from flatview.gui.readout import PixelReadout
from flatview.gui.recording import RecordControls
from flatview.gui.simulator import SimulatorControls
from flatview.gui.snapshot import SnapshotFeature
from flatview.gui.state import ViewerState
from flatview.gui.status import StatusFeature
from flatview.gui.trigger import TriggerControls
from flatview.gui.video_export import VideoExportFeature


def create_features(
    state: ViewerState, layout: WindowLayout, panes: ViewerPanes, notifier: Notifier
) -> list[Feature]:
    """Create every feature. Their order is that of the menus, the toolbar, the side panel and the bars."""
    return [
        OpenFeature(state, layout, notifier),
        DisplayFeature(state, layout, panes),
        PixelReadout(state, layout, panes),
        CameraControls(state, layout),
        reconstruction := ReconstructionControls(state, layout),
        PaneControls(state, layout, reconstruction),
        SimulatorControls(state.session, layout, notifier),
        FocusControls(state, layout, notifier),
        exposure := AutoExposureControls(state.session, layout),
        comparison := ComparisonFeature(state, layout, notifier),
        DiagnosticsFeature(state, layout, panes, notifier, reconstruction, exposure, comparison),
        TriggerControls(state, layout, notifier),
        NodeBrowser(state, layout, notifier),
        MeasureFeature(state, layout, panes, notifier),
        PlaybackControls(state, layout, notifier),
        recording := RecordControls(state, layout, notifier),
        SnapshotFeature(state, layout, notifier),
        FigureFeature(state, layout, panes, notifier),
        VideoExportFeature(state, layout, notifier, recording),
        saving := SaveCalibrationFeature(state, layout),
        ColourControls(state, layout, panes, notifier, saving.action),
        SensorCorrectionControls(state, layout, saving.action),
        CalibrationFeature(state, layout, notifier),
        StatusFeature(state, layout, notifier, recording.controller),
        HelpFeature(state.session, layout),
    ]
