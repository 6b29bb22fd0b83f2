"""The save dialog of all windows."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from PyQt5.QtWidgets import QFileDialog, QWidget

from flatview.utils.files import find_unused_path
from flatview.utils.output import OutputGuard


def ask_output_path(
    parent: QWidget,
    title: str,
    suggested_path: Path,
    input_paths: Iterable[Path | None],
    name_filter: str = "",
) -> tuple[Path, OutputGuard] | None:
    """Return the chosen path and a guard that protects `input_paths`, or None if the user cancels.

    A name without a suffix gets that of `suggested_path`. The dialog confirms replacement only for the
    name as typed, so the guard permits overwriting only that file.
    """
    with suppress(OSError):  # the dialog cannot open a directory that does not exist
        suggested_path.parent.mkdir(parents=True, exist_ok=True)
    name, _ = QFileDialog.getSaveFileName(parent, title, str(find_unused_path(suggested_path)), name_filter)
    if not name:
        return None
    path = Path(name if Path(name).suffix else name + suggested_path.suffix)
    return path, OutputGuard(input_paths, overwrite=path == Path(name))
