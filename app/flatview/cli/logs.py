"""The log file of the commands that open a window."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from logging.handlers import RotatingFileHandler

from flatview.utils.directories import get_log_directory


@contextmanager
def log_to_file() -> Iterator[None]:
    """Append flatview's log records, with their tracebacks, to `flatview.log` if it is writable."""
    logger = logging.getLogger("flatview")
    with ExitStack() as stack:
        with suppress(OSError):
            get_log_directory().mkdir(parents=True, exist_ok=True)
            handler = RotatingFileHandler(get_log_directory() / "flatview.log", "a", 2_000_000, 2, "utf-8")
            stack.enter_context(closing(handler))
            handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(threadName)s: %(message)s"))
            stack.callback(logger.setLevel, logger.level)
            stack.callback(logger.removeHandler, handler)
            logger.setLevel(logging.INFO)
            logger.addHandler(handler)
        yield
