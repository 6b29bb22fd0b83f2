import numpy as np
import pytest

from flatview import load_calibration
from flatview.calibrate.capture.collection import assign_pair_names, collect_pairs, list_source_images
from flatview.calibrate.config import CalibrationConfig
from flatview.io.datasets import list_pairs
from flatview.io.images import read_image, write_image
from flatview.utils.errors import CalibrationError
from support.cameras import create_small_calibration
from support.commands import run_flatview
from support.pairs import create_sample_images
from support.rigs import (
    call_before_image,
    capture_run,
    change_monitor,
    compute_agreement,
    create_rig,
    shift_camera,
)


@pytest.fixture
def source_directory(tmp_path):
    for index, image in enumerate(create_sample_images(90, 6)):
        write_image(tmp_path / "album" / f"été {index}.jpg", np.pad(image, ((0, 0), (15, 15), (0, 0))))
    return tmp_path / "album"


@pytest.fixture
def run_collect(simulator_options, tmp_path):
    return lambda source: run_flatview("collect", source, *simulator_options, "--out", tmp_path / "pairs")


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*.png")}


def test_collect_skips_unreadable_images_resumes_and_yields_pairs_that_fit(
    run_collect, source_directory, tmp_path
):
    directory = tmp_path / "pairs"
    (source_directory / "broken.png").write_bytes(b"not an image")
    result = run_collect(source_directory)
    assert result.exit_code == 1
    assert "broken.png" in result.stderr
    names = [pair.name for pair in list_pairs(directory)]
    assert names == [f"été {index}" for index in range(6)]

    (source_directory / "broken.png").unlink()
    (directory / "captures/été 4.png").unlink()
    mtime = (directory / "captures/été 0.png").stat().st_mtime_ns
    result = run_collect(source_directory)
    assert (result.exit_code, [pair.name for pair in list_pairs(directory)]) == (0, names)
    assert (directory / "captures/été 0.png").stat().st_mtime_ns == mtime
    assert float(result.stdout.split("Monitor gamma: ")[1].split()[0]) == pytest.approx(2.3, abs=0.02)

    assert (
        run_flatview("calibrate", "fit", directory, "--gamma", 2.3, "--out", tmp_path / "fit.mat").exit_code
        == 0
    )
    assert compute_agreement(load_calibration(tmp_path / "fit.mat"), create_small_calibration()) > 0.97
    assert "calibrate fit" in run_flatview("calibrate", "solve", directory).stderr


def test_second_directory_with_equal_file_names_keeps_both_sets(run_collect, tmp_path):
    images = create_sample_images(64, 4)
    for name, image in zip(("first/a", "first/b", "second/a", "second/B"), images, strict=True):
        write_image(tmp_path / f"{name}.png", image)
    assert run_collect(tmp_path / "first").exit_code == 0
    first_files = read_files(tmp_path / "pairs")
    assert run_collect(tmp_path / "second").exit_code == 0
    all_files = read_files(tmp_path / "pairs")
    assert first_files.items() < all_files.items()
    stored = {pair.name: read_image(pair.image_path) for pair in list_pairs(tmp_path / "pairs")}
    assert len(stored) == 4
    for name, image in zip(("a", "b", "a-2", "B-2"), images, strict=True):
        assert stored[name] == pytest.approx(image, abs=1 / 255)

    for name in ("second", "first"):
        assert "Pairs: 2" in run_collect(tmp_path / name).stdout
    assert read_files(tmp_path / "pairs") == all_files


def test_original_in_the_output_directory_is_never_replaced(run_collect, tmp_path):
    original, other, first = create_sample_images(100, 3)
    write_image(tmp_path / "sources/first.png", first)
    assert run_collect(tmp_path / "sources").exit_code == 0
    write_image(tmp_path / "pairs/pictures/new.png", original)
    files = read_files(tmp_path / "pairs")
    for source in ("pairs/pictures", "pairs/captures", "sources/../pairs/pictures"):
        result = run_collect(tmp_path / source)
        assert result.exit_code == 1
        assert "is an input directory" in result.stderr
    assert read_files(tmp_path / "pairs") == files

    write_image(tmp_path / "sources/new.png", other)
    assert run_collect(tmp_path / "sources").exit_code == 0
    assert files.items() < read_files(tmp_path / "pairs").items()
    assert [pair.name for pair in list_pairs(tmp_path / "pairs")] == ["first", "new-2"]


def test_dim_capture_keeps_its_pixel_scale_and_bayer_order(tmp_path):
    write_image(tmp_path / "sources/black.png", np.zeros((64, 64, 3)))
    run = capture_run(
        rig := create_rig(), tmp_path / "pairs", CalibrationConfig(mode="collect", scene_size=64)
    )
    collect_pairs(rig, run, [tmp_path / "sources/black.png"], frame_count=3)
    frame = list_pairs(run.directory)[0].read_frame()
    assert frame.bayer == "GRBG"
    assert frame.raw.mean() / 65535 == pytest.approx(run.read_frame("black").raw.mean(), rel=0.02)


@pytest.mark.parametrize(
    ("inject_fault", "message", "kept_count", "suspect_count"),
    [(shift_camera, "moved", 0, 6), (lambda rig: change_monitor(rig, brightness=0), "monitor is off", 2, 0)],
)
def test_collection_stops_at_a_fault(
    source_directory, tmp_path, inject_fault, message, kept_count, suspect_count
):
    run = capture_run(
        rig := create_rig(), tmp_path / "pairs", CalibrationConfig(mode="collect", scene_size=64)
    )
    call_before_image(rig, 5, lambda: inject_fault(rig))
    with pytest.raises(CalibrationError, match=message):
        collect_pairs(rig, run, list_source_images(source_directory, run.directory))
    assert len(list(run.directory.glob("captures/*"))) == kept_count
    assert len(list(run.directory.glob("suspect/*"))) == suspect_count


def test_sources_with_one_stem_get_distinct_names(tmp_path):
    paths = [tmp_path / name for name in ("a.png", "A.jpg", "b.png")]
    assert list(assign_pair_names(paths, tmp_path / "pairs", 64)) == ["a.png", "A.jpg", "b"]
