"""The network and the data of a training run. Imports no torch, so that `--help` stays fast."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flatview.io.datasets import Pair
    from flatview.optics.calibration import Calibration
    from flatview.optics.convolution.calibration import ConvolutionCalibration


class Preset(str, Enum):
    compact = "compact"
    quality = "quality"
    psf = "psf"
    naive = "naive"
    proposed_r = "proposed-r"
    proposed_t = "proposed-t"

    @property
    def is_compact(self) -> bool:
        """Whether the preset is a configuration of the compact network, not one of the paper's."""
        return self in (Preset.compact, Preset.quality)


PAPER_STEPS = {Preset.naive: 45_000, Preset.proposed_r: 60_000, Preset.proposed_t: 45_000}
COMPACT_STEPS, FINE_TUNE_STEPS = 20_000, 2_000
MAX_WIDTH = 256  # keeps the weights under the 2 GB limit of an ONNX file


@dataclass
class TrainingConfig:
    """A preset, its hyperparameters, and either `pairs` or `photographs` to train on."""

    preset: Preset = Preset.compact
    pairs: Sequence["Pair"] = ()
    photographs: Sequence[Path] = ()
    calibration: "Calibration | None" = None
    psf_calibration: "ConvolutionCalibration | None" = None  # replaces `calibration` in the preset psf
    initial_model: Path | None = None  # a compact or PSF ONNX model to fine-tune
    hyperparameters: dict[str, Any] = field(default_factory=dict)  # fields of the task's hyperparameters
    width: int = 128
    slope: float = 0.5  # of Proposed-R's initial Toeplitz matrices
    angle: float = 0.1  # degrees; used, like `bayer` and `scene_size`, only without a calibration
    bayer: str = "BGGR"
    scene_size: int = 256

    @property
    def default_steps(self) -> int:
        return PAPER_STEPS.get(self.preset, FINE_TUNE_STEPS if self.initial_model else COMPACT_STEPS)
