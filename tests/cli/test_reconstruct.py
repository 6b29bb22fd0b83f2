import subprocess
import sys

import numpy as np
import pytest
import tifffile

from flatview.io.images import read_image, write_image
from flatview.optics.bayer import get_plane_views
from flatview.optics.measurement import measure
from flatview.processing.batch import OutputNames
from flatview.processing.frame_processor import MAX_MISMATCH_WARNINGS
from flatview.simulation.sensor import simulate_capture
from support.cameras import compute_correlation, create_small_calibration, load_scene, reconstruct_image
from support.commands import run_flatview


@pytest.fixture(scope="module")
def captures():
    calibration = create_small_calibration()
    return [simulate_capture(load_scene(calibration, name), calibration) for name in ("astronaut", "rocket")]


@pytest.fixture
def run_reconstruct(tmp_path, small_calibration_file):
    options = "--out", tmp_path / "out", "--calibration", small_calibration_file
    return lambda *arguments: run_flatview("reconstruct", *arguments, *options)


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


@pytest.mark.parametrize("method", ["network", "tikhonov"])
def test_command_and_python_give_the_same_image(tmp_path, run_reconstruct, captures, method):
    write_image(tmp_path / "mes données" / "[bold]é 1.png", captures[0])
    result = run_reconstruct(tmp_path / "mes données", "--method", method, "--device", "cpu")
    assert (result.exit_code, result.stdout) == (0, f"{tmp_path / 'out' / '[bold]é 1.png'}\n")
    assert "does not fit" not in result.stderr
    expected = reconstruct_image(create_small_calibration(), captures[0], method)
    np.testing.assert_allclose(read_image(tmp_path / "out" / "[bold]é 1.png"), expected, atol=0.003)


def test_stacks_and_cropped_planes_are_reconstructed(tmp_path, run_reconstruct, captures):
    tifffile.imwrite(tmp_path / "stack.tif", np.stack(captures))
    planes = measure(captures[1], create_small_calibration(), precise=True).planes
    np.save(tmp_path / "crop.npy", np.moveaxis(planes, 0, -1))
    assert run_reconstruct(tmp_path / "stack.tif", tmp_path / "crop.npy").exit_code == 0
    assert list_names(tmp_path / "out") == ["crop.png", "stack_0000.png", "stack_0001.png"]
    crop, page = (read_image(tmp_path / "out" / name) for name in ("crop.png", "stack_0001.png"))
    assert np.abs(crop - page).mean() < 0.02


@pytest.mark.parametrize("method", ["network", "tikhonov"])
def test_other_forms_of_a_capture_give_its_image(tmp_path, run_reconstruct, captures, method):
    raw = captures[0]
    write_image(tmp_path / "in" / "good.png", raw)
    raw.astype("<u2").tofile(tmp_path / "in" / "headerless.raw")
    np.save(tmp_path / "in" / "planes.npy", np.dstack(get_plane_views(raw, "BGGR")))
    np.save(tmp_path / "in" / "signed.npy", np.float32((raw - raw.mean()) / 65535))
    assert run_reconstruct(tmp_path / "in", "--method", method).exit_code == 0
    expected = read_image(tmp_path / "out" / "good.png")
    for name in ("headerless.png", "planes.png", "signed.png"):
        assert np.abs(read_image(tmp_path / "out" / name) - expected).mean() < 0.01, name


def test_files_on_one_command_line_share_a_bit_depth(tmp_path, run_reconstruct, captures):
    write_image(tmp_path / "dim.png", captures[0] >> 6)
    write_image(tmp_path / "bright.png", captures[0] >> 4)
    arguments = tmp_path / "dim.png", tmp_path / "bright.png", "--method", "tikhonov"
    stderr = run_reconstruct(*arguments).stderr
    assert (stderr.count("assuming"), stderr.count("assuming 12 bits")) == (1, 1)
    assert "bit depth" not in run_reconstruct(*arguments, "--bit-depth", 12).stderr


def test_autofocus_keeps_a_focused_scene(tmp_path, run_reconstruct, captures):
    write_image(tmp_path / "x.png", captures[0])
    assert run_reconstruct(tmp_path / "x.png", "--focus", "auto").exit_code == 0
    expected = reconstruct_image(create_small_calibration(), captures[0])
    assert compute_correlation(read_image(tmp_path / "out" / "x.png"), expected) > 0.95


def test_mismatch_warnings_name_the_file_and_are_bounded(tmp_path, run_reconstruct, captures):
    write_image(tmp_path / "flipped.png", captures[0][:, ::-1])
    np.save(tmp_path / "long.npy", [captures[0][::-1]] * 14)
    result = run_reconstruct(tmp_path / "flipped.png", tmp_path / "long.npy", "--method", "tikhonov")
    warnings = [line for line in result.stderr.splitlines() if "residual" in line]
    assert (result.exit_code, len(warnings)) == (0, MAX_MISMATCH_WARNINGS)
    assert "flipped.png: " in warnings[0]
    assert "long.npy, frame 0: " in warnings[1]
    assert "15 frames in all" in result.stderr


def test_each_invalid_file_gets_one_line_and_the_rest_is_written(tmp_path, run_reconstruct, captures):
    for name, raw in {"cut": captures[0], "good": captures[0], "small": captures[0][:100]}.items():
        write_image(tmp_path / "in" / f"{name}.png", raw)
    (path := tmp_path / "in" / "cut.png").write_bytes(path.read_bytes()[:5000])
    result = run_reconstruct(tmp_path / "missing.png", tmp_path / "in")
    missing, truncated, small = (line for line in result.stderr.splitlines() if line.startswith("error"))
    assert "missing.png: No such file" in missing
    assert "cut.png: truncated" in truncated
    assert "small.png: is 100×320" in small
    assert (result.exit_code, list_names(tmp_path / "out")) == (1, ["good.png"])


def test_decoders_print_nothing(tmp_path, captures, small_calibration_file):
    write_image(tmp_path / "a.pgm", captures[0])
    write_image(tmp_path / "b.png", captures[0])
    tifffile.imwrite(tmp_path / "c.tif", np.stack(captures))
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:5000])
    options = f"--calibration={small_calibration_file}", "--method=tikhonov", "--out=out"
    command = [sys.executable, "-m", "flatview", "reconstruct", ".", *options]
    stderr = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    assert [line[:12] for line in stderr.splitlines()[:-1]] == [
        "error: a.pgm",
        "error: b.png",
        "error: c.tif",
    ]


def test_equal_names_and_existing_outputs_are_all_kept(tmp_path, run_reconstruct, captures):
    write_image(tmp_path / "a" / "x.png", captures[0])
    write_image(tmp_path / "b" / "x.png", captures[1])
    write_image(tmp_path / "out" / "x.png", np.zeros((2, 2)))
    assert run_reconstruct(tmp_path / "a", tmp_path / "b").exit_code == 0
    assert len({path.read_bytes() for path in (tmp_path / "out").iterdir()}) == 3
    assert read_image(tmp_path / "out" / "x.png").shape == (2, 2, 3)
    assert run_reconstruct(tmp_path / "a", tmp_path / "b", "--overwrite").exit_code == 0
    assert list_names(tmp_path / "out") == ["x-2.png", "x-3.png", "x.png"]
    assert read_image(tmp_path / "out" / "x.png").shape == (64, 64, 3)


def test_equal_names_are_numbered_in_linear_time(tmp_path):
    checked_paths = []
    names = OutputNames(tmp_path, lambda path: not checked_paths.append(path))
    paths = [names.assign_path("x.tif") for _ in range(2000)]
    assert (len(set(paths)), len(checked_paths), paths[-1].name) == (2000, 2000, "x-2000.png")
    assert names.assign_path("X-7.tif").name == "X-7-2.png"


def test_capture_is_never_replaced(tmp_path, run_reconstruct, captures):
    write_image(path := tmp_path / "out" / "x.png", captures[0])
    content = path.read_bytes()
    assert run_reconstruct(path).exit_code == 0
    assert run_reconstruct(path, "--overwrite").exit_code == 1
    assert path.read_bytes() == content


def test_capture_linked_from_an_input_directory_is_never_replaced(tmp_path, run_reconstruct, captures):
    write_image(path := tmp_path / "out" / "x.png", captures[0])
    content = path.read_bytes()
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "x.png").hardlink_to(path)
    assert run_reconstruct(tmp_path / "in", "--method", "tikhonov", "--overwrite").exit_code == 0
    assert (path.read_bytes(), list_names(path.parent)) == (content, ["x-2.png", "x.png"])


def test_input_directory_is_refused_as_output(tmp_path, run_reconstruct, captures):
    write_image(tmp_path / "out" / "x.png", captures[0])
    result = run_reconstruct(tmp_path / "out")
    assert (result.exit_code, list_names(tmp_path / "out")) == (1, ["x.png"])
    assert "is an input directory" in result.stderr


def test_recording_uses_its_own_calibration(tmp_path, small_calibration_file):
    options = "--source", "sim:still", "--calibration", small_calibration_file, "--frames", 2
    assert run_flatview("record", *options, "--out", tmp_path / "take").exit_code == 0
    result = run_flatview("reconstruct", tmp_path / "take", "--out", tmp_path / "out")
    assert (result.exit_code, list_names(tmp_path / "out")) == (0, ["take_000000.png", "take_000001.png"])
    assert "own calibration" in result.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--method", "magic"], "no method"), (["--lambda", 1], "no λ"), (["--focus", "near"], "millimetres")],
)
def test_invalid_option_is_one_line(tmp_path, run_reconstruct, captures, options, cause):
    write_image(tmp_path / "x.png", captures[0])
    result = run_reconstruct(tmp_path / "x.png", *options)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("code", "module"),
    [
        ("import flatview.cli.main", "numpy"),
        ("import flatview.gui.viewer", "torch"),
        ("import flatview.gui.viewer", "flatview.lightfield"),
        ("from flatview import reconstructor", "PyQt5"),
        ("import flatview.processing.batch", "av"),
    ],
)
def test_unused_module_is_not_imported(code, module):
    subprocess.run(
        [sys.executable, "-c", f"{code}; import sys; sys.exit({module!r} in sys.modules)"], check=True
    )
