"""The controller of the light-field window: opens files and live sources, and saves results."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PyQt5.QtCore import QObject, QTimer
from PyQt5.QtWidgets import QFileDialog

from flatview.camera.replay import ReplayCamera
from flatview.gui.application import check_screenshot_path, get_application, run_window, save_screenshot
from flatview.gui.dialogs import ask_output_path
from flatview.gui.lightfield.window import LightFieldWindow
from flatview.gui.widgets import add_action
from flatview.io.images import write_image
from flatview.lightfield.formats import list_input_paths, write_light_field
from flatview.lightfield.live import LightFieldStream, create_coded_camera
from flatview.lightfield.model import LightFieldModel
from flatview.lightfield.render import VirtualLens, render_image, write_animation
from flatview.lightfield.views import LightField
from flatview.lightfield.workflows import load_light_field
from flatview.utils.errors import FlatviewError
from flatview.utils.output import OutputGuard

_POLL_INTERVAL_MS = 20

_Writer = Callable[[Path, LightField, VirtualLens, OutputGuard], None]


def _write_view(path: Path, light_field: LightField, lens: VirtualLens, guard: OutputGuard) -> None:
    write_image(path, render_image(light_field.views, lens), guard)


def _write_all_views(path: Path, light_field: LightField, lens: VirtualLens, guard: OutputGuard) -> None:
    write_light_field(path, light_field)  # the dialog confirms no file inside the directory


def _write_parallax(path: Path, light_field: LightField, lens: VirtualLens, guard: OutputGuard) -> None:
    write_animation(path, light_field.views, lens, guard)


_SAVE_ACTIONS: tuple[tuple[str, str, str, _Writer], ...] = (
    ("Save this image…", "Ctrl+S", "view.png", _write_view),
    ("Save the views and disparity…", "Ctrl+Shift+S", "light-field", _write_all_views),
    ("Export a parallax animation…", "Ctrl+E", "parallax.gif", _write_parallax),
)


class LightFieldViewer(QObject):
    def __init__(self, model: LightFieldModel) -> None:
        self.window = window = LightFieldWindow(model.code)
        super().__init__(window)
        self.model, self.input_paths = model, [model.path]
        self.stream: LightFieldStream | None = None
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._poll_stream)
        add_action(window.file_menu, "Open…", self._open_file, "Ctrl+O", icon="folder-open-outline")
        for text, shortcut, default_name, write in _SAVE_ACTIONS:
            add_action(window.file_menu, text, partial(self._save_file, default_name, write), shortcut)
        add_action(window.file_menu, "Quit", window.close, "Ctrl+Q", icon="exit-to-app")
        self._pause_action = add_action(window.view_menu, "Pause", self._set_paused, "Space", checked=False)
        self._pause_action.setEnabled(False)

    def show_file(self, path: Path, light_field: LightField) -> None:
        self.stop_stream()
        self.input_paths += list_input_paths(path)
        self.window.setWindowTitle(f"{path.resolve().name} - flatview light field")
        self.window.notifier.show_status(f"Opened {path}")
        self.window.show_light_field(light_field)

    def start_stream(self, source: str, bit_depth: int | None = None) -> None:
        camera = create_coded_camera(source, self.model.code, bit_depth)
        if isinstance(camera, ReplayCamera):
            self.input_paths += camera.frames.input_paths
        self.stream = LightFieldStream(camera, self.model)
        info = self.stream.capture.wait_until_open()
        self.window.setWindowTitle(f"{info.identity} - flatview light field")
        self.window.notifier.set_banner("simulated", "SIMULATED" * info.simulated)
        self._pause_action.setEnabled(True)
        self._timer.start(_POLL_INTERVAL_MS)

    def stop_stream(self) -> None:
        self._timer.stop()
        self._pause_action.setEnabled(False)
        for key in ("simulated", "stream"):
            self.window.notifier.set_banner(key, "")
        if self.stream:
            self.stream.stop()

    def _poll_stream(self) -> None:
        if stream := self.stream:
            message = "Paused: press Space to resume" if stream.is_paused else stream.error_message
            self.window.notifier.set_banner("stream", message)
            if (light_field := stream.results.get()) and not stream.is_paused:
                self.window.show_light_field(light_field, is_next_frame=True)

    def _set_paused(self, is_paused: bool) -> None:
        if self.stream:
            self.stream.is_paused = is_paused

    def _open_file(self) -> None:
        if name := QFileDialog.getOpenFileName(self.window, "Open a coded image or a light field")[0]:
            self.window.notifier.show_status("Opening…")
            job = partial(load_light_field, self.model, Path(name))
            self.window.tasks.submit(job, partial(self.show_file, Path(name)))

    def _save_file(self, default_name: str, write: _Writer) -> None:
        window, light_field, lens = self.window, self.window.light_field, self.window.lens
        if light_field is None:
            window.notifier.show_error("There is no image to save yet")
        elif output := ask_output_path(window, "Save", Path(default_name), self.input_paths):
            path, guard = output
            window.notifier.show_status("Saving…")
            job = partial(write, path, light_field, lens, guard)
            window.tasks.submit(job, lambda _: window.notifier.show_status(f"Saved {path}"))


def run_viewer(
    model: LightFieldModel,
    content: str | tuple[Path, LightField],
    bit_depth: int | None,
    seconds: float | None,
    screenshot_path: Path | None,
    overwrite: bool,
) -> None:
    """Run the window until it closes. `content` is a live source's name, or a path and its light field."""
    get_application()
    viewer = LightFieldViewer(model)
    try:
        if isinstance(content, str):
            viewer.start_stream(content, bit_depth)
        else:
            viewer.show_file(*content)
        if screenshot_path:
            check_screenshot_path(screenshot_path, OutputGuard(viewer.input_paths, overwrite))
        run_window(viewer.window, seconds)
        if screenshot_path:  # a new guard, because the user may have opened more files
            save_screenshot(viewer.window.grab(), screenshot_path, OutputGuard(viewer.input_paths, overwrite))
    finally:
        viewer.stop_stream()
    if viewer.window.light_field is None and viewer.stream and viewer.stream.error_message:
        raise FlatviewError(viewer.stream.error_message)
