"""Timing of functions and of commands."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from tempfile import TemporaryFile
from typing import NamedTuple

import psutil

from flatview.utils.errors import FlatviewError


class Metric(NamedTuple):
    """One result. The field names are the keys of `flatview bench --json`."""

    name: str
    value: float
    unit: str
    note: str = ""


class CommandProfile(NamedTuple):
    start_time: float  # on the wall clock
    duration_s: float
    memory_mb: list[float]  # resident memory, sampled during the run


def time_function(function: Callable[[], object], duration_s: float = 0.5) -> float:
    """Return the median time of a call in ms, after one warm-up call."""
    return time_functions({"": function}, duration_s, round_count=1)[""]


def time_functions(
    functions: Mapping[str, Callable[[], object]], duration_s: float = 0.9, round_count: int = 3
) -> dict[str, float]:
    """Return median times in ms. The functions alternate, so that changes in machine load affect them all."""
    times: dict[str, list[float]] = {name: [] for name in functions}
    for round_index in range(round_count):
        for name, function in functions.items():
            if not round_index:
                function()
            end_time = time.perf_counter() + duration_s / round_count
            while (start_time := time.perf_counter()) < end_time:
                function()
                times[name].append(1000 * (time.perf_counter() - start_time))
    return {name: statistics.median(values) for name, values in times.items()}


def profile_command(*arguments: object, sample_interval_s: float = 0.25) -> CommandProfile:
    """Run `flatview` with `arguments` in a new process. Raises FlatviewError if it fails."""
    command, memory_mb, start_time = [sys.executable, "-m", "flatview", *map(str, arguments)], [], time.time()
    with TemporaryFile("w+") as output, psutil.Popen(command, stdout=output, stderr=output) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess, subprocess.TimeoutExpired):
                # On Windows, the interpreter of a virtual environment only launches a child process.
                memory_mb.append(sum(item.memory_info().rss for item in (process, *process.children())) / 1e6)
                process.communicate(timeout=sample_interval_s)
        if process.wait():
            output.seek(0)
            raise FlatviewError(f"flatview {arguments[0]} failed: {output.read()[-300:]}")
    return CommandProfile(start_time, time.time() - start_time, memory_mb)
