"""The version check that every stored format shares."""

from flatview.utils.errors import FileFormatError


def check_format_version(version: float, supported_version: int, format_name: str) -> None:
    """Raise FileFormatError if a file's `version` is above `supported_version`."""
    if version > supported_version:
        raise FileFormatError(
            f"is in {format_name} format {version:g}, from a newer flatview; upgrade to read it"
        )
