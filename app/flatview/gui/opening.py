"""Opening of sources, calibrations and models, from the menus or by drag and drop."""

from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from functools import partial
from pathlib import Path

from PyQt5.QtCore import QEvent, QObject
from PyQt5.QtGui import QDropEvent
from PyQt5.QtWidgets import QFileDialog, QWidget

from flatview.camera.factory import VENDORS
from flatview.gui.feature import Feature
from flatview.gui.layout import WindowLayout
from flatview.gui.notifier import Notifier
from flatview.gui.state import ViewerState
from flatview.gui.widgets import add_action
from flatview.io.calibration_file import load_calibration
from flatview.io.captures import CAPTURE_SUFFIXES
from flatview.io.frames import open_frames
from flatview.io.recording.schema import is_recording
from flatview.live.choices import get_choices
from flatview.utils.errors import FlatviewError

CALIBRATION_FILTER, MODEL_FILTER = "Calibrations (*.mat)", "Models (*.onnx)"
_CAPTURE_FILTER = f"Captures ({' '.join('*' + suffix for suffix in CAPTURE_SUFFIXES)})"


class _FileType(IntEnum):
    """In the order of opening: a recording replaces the calibration, which decides how captures are read."""

    RECORDING = 0
    CALIBRATION = 1
    MODEL = 2
    CAPTURE = 3


def _classify_file(path: Path) -> _FileType:
    """Return the type by suffix. A .mat file is a capture if it reads as one and not as a calibration."""
    if is_recording(path) or (is_recording(path.parent) and path.suffix.lower() not in (".mat", ".onnx")):
        return _FileType.RECORDING
    if path.suffix.lower() != ".mat":
        return _FileType.MODEL if path.suffix.lower() == ".onnx" else _FileType.CAPTURE
    try:
        load_calibration(path)
    except FlatviewError:
        with suppress(FlatviewError), open_frames(path, bit_depth=16) as frames:
            frames[0]
            return _FileType.CAPTURE
    return _FileType.CALIBRATION


def ask_input_path(parent: QWidget, state: ViewerState, title: str, name_filter: str | None) -> Path | None:
    """Ask for a file, or for a directory if `name_filter` is None. Return None if the user cancels."""
    if name_filter:
        name, _ = QFileDialog.getOpenFileName(parent, title, state.settings.open_directory, name_filter)
    else:
        name = QFileDialog.getExistingDirectory(parent, title, state.settings.open_directory)
    if name:
        state.settings.open_directory = str(Path(name).parent)
    return Path(name) if name else None


class OpenFeature(Feature):
    def __init__(self, state: ViewerState, layout: WindowLayout, notifier: Notifier) -> None:
        self._state, self._notifier, self._parent = state, notifier, layout.dialog_parent
        self._choices = get_choices(state.session)
        menu = layout.menus["File"]
        for title, name_filter, open_path, shortcut, icon in (
            ("Open capture", _CAPTURE_FILTER, self._open_capture, "Ctrl+O", "file-image-outline"),
            ("Open directory or recording", None, self._open_capture, "Ctrl+Shift+O", "folder-open-outline"),
            ("Load calibration", CALIBRATION_FILTER, self.load_calibration, "Ctrl+L", "file-cog-outline"),
            ("Load model", MODEL_FILTER, self.load_model, "Ctrl+M", "graph-outline"),
        ):
            slot = partial(self._ask_path, title, name_filter, open_path)
            add_action(menu, f"{title}…", slot, shortcut, icon=icon)
        for action, short_title in zip(menu.actions(), ("Open file", "Open directory"), strict=False):
            action.setIconText(short_title)
            layout.toolbar.addAction(action)
        layout.toolbar.addSeparator()
        menu.insertSeparator(menu.actions()[2])
        add_action(
            menu, "Use the bundled calibration", partial(self.load_calibration, None), icon="backup-restore"
        )
        add_action(menu, "Use the bundled model", partial(self.load_model, None), icon="backup-restore")
        menu.addSeparator()
        menu = layout.menus["Camera"]
        for vendor in VENDORS:
            add_action(
                menu,
                f"Connect a {vendor.capitalize()} camera",
                partial(self.open_source, vendor),
                icon="camera-outline",
            )
        add_action(menu, "Connect a webcam", partial(self.open_source, "webcam"), icon="camera-outline")
        add_action(menu, "Simulated camera", partial(self.open_source, "sim"), icon="monitor-screenshot")
        menu.addSeparator()
        self._parent.setAcceptDrops(True)
        self._parent.installEventFilter(_DropFilter(self._parent, self.open_paths))

    def sync_session(self) -> None:
        """Store the choices that changed in the window. Those of the command line do not persist."""
        previous, self._choices = self._choices, get_choices(self._state.session)
        self._state.settings.features.update(self._choices.items() - previous.items())

    def open_paths(self, *paths: Path) -> None:
        """Open each path by its type."""
        openers = self._open_capture, self.load_calibration, self.load_model, self._open_capture

        def open_classified(classified: list[tuple[_FileType, Path]]) -> None:
            for file_type, path in classified:
                openers[file_type](path)

        self._state.tasks.submit(
            lambda: sorted((_classify_file(path), path) for path in paths), open_classified
        )

    def open_source(self, source: str) -> None:
        self._notifier.show_status("Opening…")
        self._state.change_session(partial(self._state.session.open_source, source))

    def load_calibration(self, path: Path | None) -> None:
        message = f"Using {path.name if path else 'the bundled calibration'}"
        if self._state.session.info.kind == "simulated":
            message += ". To simulate that camera too, choose Camera ▸ Simulated camera"
        self._state.change_session(partial(self._state.session.load_calibration, path), message)

    def load_model(self, path: Path | None) -> None:
        message = f"Using {path.name if path else 'the bundled model'}"
        self._state.change_session(partial(self._state.session.load_model, path), message)

    def _open_capture(self, path: Path) -> None:
        """Open `path`, or the recording that contains it."""
        self.open_source(str((path.parent if is_recording(path.parent) else path).absolute()))

    def _ask_path(self, title: str, name_filter: str | None, open_path: Callable[[Path], None]) -> None:
        if path := ask_input_path(self._parent, self._state, title, name_filter):
            open_path(path)


class _DropFilter(QObject):
    """Accept dragged local files, and pass dropped ones to `open_paths`."""

    def __init__(self, parent: QObject, open_paths: Callable[..., None]) -> None:
        super().__init__(parent)
        self._open_paths = open_paths

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        if not isinstance(event, QDropEvent):
            return False
        paths = [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
        event.setAccepted(bool(paths))
        if event.type() == QEvent.Type.Drop:
            self._open_paths(*paths)
        return True
