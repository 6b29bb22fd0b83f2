"""The scripts in examples/."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from flatview.io.images import read_image
from support.cameras import compute_correlation, create_small_calibration, load_scene

SCENE = load_scene(create_small_calibration())


@pytest.fixture
def run_example(small_calibration_file, monkeypatch, capsys):
    def run(name, *arguments):
        path = Path(__file__).parents[2] / "examples" / name
        monkeypatch.setattr(
            sys, "argv", list(map(str, (path, "--calibration", small_calibration_file, *arguments)))
        )
        runpy.run_path(str(path), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_exposure_sweep_finds_constant_light_per_millisecond(run_example, tmp_path):
    rows = np.loadtxt(run_example("exposure_sweep.py", "--out", tmp_path).splitlines()[1:], delimiter=",")
    assert list(rows[:, 2]) == pytest.approx([rows[-1, 2]] * 4, rel=0.03)
    assert len(list(tmp_path.glob("*.tiff"))) == 4


def test_custom_solver_recovers_a_non_negative_scene(run_example, tmp_path):
    run_example("custom_solver.py", "--out", tmp_path / "a.npy")
    image = np.load(tmp_path / "a.npy")
    assert image.min() >= 0
    assert compute_correlation(image, SCENE) > 0.7


def test_paper_figure_shows_the_scene_in_every_column(run_example, tmp_path):
    run_example("paper_figure.py", "--noise", 0.005, "--out", tmp_path / "a.png")
    figure = read_image(tmp_path / "a.png")[48:]
    scene, *images = (figure[:, left : left + 512] for left in range(0, figure.shape[1], 520))
    assert [compute_correlation(image, scene) > 0.6 for image in images] == [True] * 3
