import numpy as np

from flatview.io.images import write_image
from support.cameras import create_small_calibration, load_scene
from support.commands import run_flatview


def test_bench_guide_workflow_runs_on_simulator(tmp_path, monkeypatch, small_calibration_file):
    """Run the steps of docs/viewer.md. The only calibration named is the simulator's own mask."""
    monkeypatch.chdir(tmp_path)
    for index, name in enumerate(("astronaut", "coffee", "chelsea", "rocket") * 2):
        write_image(
            tmp_path / "photos" / f"{index}.png",
            np.rot90(load_scene(create_small_calibration(), name), index),
        )
    source = "--source", "sim", "--calibration", small_calibration_file
    monitor = *source, "--scene-size", 64, "--virtual-clock"
    tuned = "--calibration", "cal/calibration.mat", "--model", "tuned/model.onnx"
    for arguments in (
        ("calibrate", "run", "--quick", "--out", "cal", *monitor),
        ("record", "--frames", 2, "--out", "take", *source),
        ("diagnose", "take"),
        ("export", "take", "--out", "take.mp4"),
        ("collect", "photos", "--out", "pairs", *monitor),
        ("train", "pairs", "--steps", 1, "--batch", 1, "--checkpoints", 1, "--out", "tuned"),
        ("reconstruct", "take", *tuned, "--out", "images"),
    ):
        result = run_flatview(*arguments)
        assert result.exit_code == 0, result.stderr
        assert "bundled calibration" not in result.stderr
    assert len(list((tmp_path / "images").glob("*.png"))) == 2
