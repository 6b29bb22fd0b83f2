"""The result of an evaluation, as JSON, a Markdown table and figures."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from flatview.evaluation.figures import draw_inversion_figure
from flatview.evaluation.methods import Method
from flatview.evaluation.sheets import create_contact_sheet
from flatview.io.images import write_image
from flatview.utils.output import OutputGuard, write_text

FORMAT_VERSION = 1
_FILE_NAMES = "scores.json", "table.md", "sheet.png", "inversion.png"
_COLUMNS = {  # JSON key: heading and number format
    "lambda": ("Lambda", "g"),
    "psnr": ("PSNR (dB)", ".2f"),
    "ssim": ("SSIM", ".3f"),
    "lpips": ("LPIPS", ".3f"),
    "psnr_without_gain": ("PSNR, no gain", ".2f"),
    "ssim_without_gain": ("SSIM, no gain", ".3f"),
    "ms": ("Time (ms)", ".1f"),
}


def check_report_directory(directory: Path, guard: OutputGuard) -> None:
    """Raise OutputPathError if `guard` refuses `directory` or a file that a report writes into it."""
    guard.check_directory(directory)
    for name in _FILE_NAMES:
        guard.check_file(directory / name)


@dataclass
class EvaluationReport:
    methods: Mapping[str, Method]  # by title
    pair_names: list[str]
    tuning_pair_names: list[str]
    scores: dict[str, list[dict[str, float]]]  # by title, then by pair
    sheet_rows: list[list[np.ndarray]] = field(default_factory=list)  # ground truth, then each method

    def summarize_method(self, title: str) -> dict[str, float]:
        """Return the mean scores, the median time, and the regularization weight if it is not the default."""
        rows, weight = self.scores[title], self.methods[title].regularization_weight
        summary = {
            key: float((np.median if key == "ms" else np.mean)([row[key] for row in rows])) for key in rows[0]
        }
        return summary if weight is None else summary | {"lambda": weight}

    def format_json(self) -> str:
        methods = {
            title: {
                **self.summarize_method(title),
                "pictures": [{"name": name, **row} for name, row in zip(self.pair_names, rows, strict=True)],
            }
            for title, rows in self.scores.items()
        }
        content: dict[str, Any] = {
            "format": FORMAT_VERSION,
            "pairs": len(self.pair_names),
            "methods": methods,
        }
        if self.tuning_pair_names:
            content["tuning_pairs"] = self.tuning_pair_names
        return json.dumps(content, indent=1)

    def format_table(self) -> str:
        """Return a Markdown table whose columns are also aligned as plain text."""
        summaries = {title: self.summarize_method(title) for title in self.scores}
        keys = [key for key in _COLUMNS if any(key in summary for summary in summaries.values())]
        rows = [["Method", *(_COLUMNS[key][0] for key in keys)]]
        for title, summary in summaries.items():
            cells = [format(summary[key], _COLUMNS[key][1]) if key in summary else "" for key in keys]
            rows.append([title.replace("|", r"\|"), *cells])
        title_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        rows.insert(1, ["-" * title_width, *("-" * (width - 1) + ":" for width in widths)])
        lines = ([title.ljust(title_width), *map(str.rjust, cells, widths)] for title, *cells in rows)
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def write_files(self, directory: Path, guard: OutputGuard) -> None:
        scores_path, table_path, sheet_path, figure_path = (directory / name for name in _FILE_NAMES)
        write_text(scores_path, self.format_json() + "\n", guard)
        write_text(table_path, self.format_table() + "\n", guard)
        write_image(sheet_path, create_contact_sheet(self.sheet_rows, ["Ground truth", *self.methods]), guard)
        if (figure := draw_inversion_figure(self.methods)) is not None:
            write_image(figure_path, figure, guard)
