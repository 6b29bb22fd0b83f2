"""Runs the `flatview` command in this process."""

import contextlib
import io
from typing import NamedTuple
from unittest import mock

from flatview.cli.main import main


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


def run_flatview(*arguments):
    stdout, stderr, exit_code = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch("sys.argv", ["flatview", *map(str, arguments)]),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        try:
            main()
        except SystemExit as system_exit:
            exit_code = system_exit.code or 0
    return CommandResult(exit_code, stdout.getvalue(), stderr.getvalue())
