"""The guard that every output path passes, and atomic writes."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from flatview.utils.errors import OutputExistsError, OutputPathError


def _get_file_identity(path: Path) -> tuple[int, int] | None:
    """Return the device and inode, which links and other spellings of a path share; None if it is absent."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


class OutputGuard:
    """Refuses to replace an input, and any other existing file unless `overwrite` is set.

    A directory in `input_paths` protects the files directly inside it.
    """

    def __init__(self, input_paths: Iterable[Path | None] = (), overwrite: bool = False) -> None:
        self.overwrite = overwrite
        self._input_paths = {path for path in input_paths if path}

    @cached_property
    def _input_identities(self) -> set[tuple[int, int] | None]:
        directories = filter(Path.is_dir, self._input_paths)
        files = (path for directory in directories for path in directory.iterdir() if not path.is_dir())
        return set(map(_get_file_identity, (*self._input_paths, *files))) - {None}

    def check_file(self, path: Path) -> None:
        """Raise OutputPathError unless a file may be written at `path`."""
        if not os.path.lexists(path):
            return
        if path.is_dir():
            raise OutputPathError(f"{path}: is a directory; expected a file name")
        if path.exists() and not path.is_file():  # renaming would replace the device or pipe itself
            raise OutputPathError(f"{path}: is not a regular file; use another path")
        if self._is_input(path):
            raise OutputPathError(f"{path}: is one of the inputs, which are never replaced; use another path")
        if not self.overwrite:
            raise OutputExistsError(f"{path}: already exists; choose another name")

    def check_directory(self, path: Path) -> None:
        """Raise OutputPathError unless output files may be added to the directory `path`."""
        # Until `new` exists, `new/../inputs` appears to be absent, and would pass every check.
        if any(part.name == ".." and not part.exists() for part in (path, *path.parents)):
            raise OutputPathError(f"{path}: has `..` after a directory that does not exist")
        if path.exists() and not path.is_dir():
            raise OutputPathError(f"{path}: is a file; expected a directory")
        if self._is_input(path):
            raise OutputPathError(f"{path}: is an input directory; use another directory for the output")

    def is_writable(self, path: Path) -> bool:
        try:
            self.check_file(path)
        except OutputPathError:
            return False
        return True

    def _is_input(self, path: Path) -> bool:
        return _get_file_identity(path) in self._input_identities


KEEP_EXISTING = OutputGuard()
REPLACE_EXISTING = OutputGuard(overwrite=True)  # for the program's own state, such as settings


@contextmanager
def write_atomically(path: Path, guard: OutputGuard = KEEP_EXISTING) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds."""
    # The directories are created first, because `new/../input.png` resolves only once `new` exists.
    path.parent.mkdir(parents=True, exist_ok=True)
    guard.check_file(path)
    temporary_path = path.with_name(f".{secrets.token_hex(8)}.partial{path.suffix}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str, guard: OutputGuard = KEEP_EXISTING) -> None:
    with write_atomically(path, guard) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
