"""Directory listings and numbered file names."""

import itertools
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path


def get_natural_sort_key(path: Path) -> list[int | str]:
    """Return a key that sorts frame_2 before frame_10."""
    parts = re.split(r"(\d+)", path.name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def list_files(directory: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the files of `directory` that have one of `suffixes`, in natural order, without hidden ones."""
    paths = (path for path in directory.iterdir() if path.suffix.lower() in suffixes)
    files = (path for path in paths if not (path.name.startswith(".") or path.is_dir()))
    return sorted(files, key=get_natural_sort_key)


def iterate_numbered_paths(path: Path) -> Iterator[Path]:
    """Yield NAME, NAME-2, NAME-3 and so on, with the suffix of `path`."""
    yield path
    for number in itertools.count(2):
        yield path.with_name(f"{path.stem}-{number}{path.suffix}")


def find_unused_path(path: Path) -> Path:
    return next(candidate for candidate in iterate_numbered_paths(path) if not os.path.lexists(candidate))
