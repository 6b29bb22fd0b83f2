"""The validation history of a run: a JSON Lines file and its plot."""

import json
from pathlib import Path

from matplotlib.figure import Figure

from flatview.training.checkpoint import Position
from flatview.utils.output import OutputGuard, write_atomically


def append_history(path: Path, position: Position, scores: dict[str, float]) -> None:
    with path.open("a", encoding="utf-8") as file:
        print(json.dumps({"step": position.step, "seconds": position.seconds, **scores}), file=file)


def read_history(path: Path) -> list[dict[str, float]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def plot_history(rows: list[dict[str, float]], path: Path, guard: OutputGuard) -> None:
    """Write a PNG file with one plot against the step for each score."""
    names = [name for name in rows[-1] if name not in ("step", "seconds")]
    figure = Figure(figsize=(4 * len(names), 3), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        axes.plot([row["step"] for row in rows], [row.get(name) for row in rows], marker=".")
        axes.set(title=name, xlabel="step")
    with write_atomically(path, guard) as temporary_path:
        figure.savefig(temporary_path, format="png")
