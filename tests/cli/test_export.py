import shutil
import threading
from contextlib import closing

import av
import cv2
import numpy as np
import pytest

from flatview.io.frames import open_frames
from flatview.io.images import read_image, write_image
from flatview.io.recording.writer import RecordingWriter
from flatview.optics.frame import RawFrame
from flatview.processing.export import ExportOptions, FrameExport
from flatview.processing.frame_processor import ReconstructionOptions
from flatview.processing.pipeline import Pipeline, PipelineConfig
from flatview.processing.tone import WhiteLevelSmoother
from flatview.simulation.sensor import simulate_capture
from support.cameras import compute_correlation, create_small_calibration, load_scene
from support.commands import run_flatview
from support.recordings import create_header, write_recording

TIMES = [0, 0.04, 0.08, 1.08, 1.12, 1.16]  # 25 fps, with a gap
LEVELS = [0.5, 0.5, 0.5, 0.25, 0.25, 0.25]


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    calibration, directory = create_small_calibration(), tmp_path_factory.mktemp("recordings") / "prise é"
    with closing(RecordingWriter(directory, create_header((256, 320)), calibration)) as writer:
        for index, (time, level) in enumerate(zip(TIMES, LEVELS, strict=True)):
            raw = simulate_capture(load_scene(calibration), calibration, level, seed=index)
            writer.write_frame(RawFrame(raw, index, received_time=time))
    return directory


@pytest.fixture(scope="module")
def replay_images(recording):
    """The panes of each frame as the window renders them, shape (frame, height, 2 * width, 3)."""
    pipeline, panes = Pipeline(PipelineConfig(create_small_calibration())), []
    for method in ("network", "tikhonov"):
        reconstructor, smoother = (
            pipeline.create_reconstructor(method, temporal=method == "network"),
            WhiteLevelSmoother(),
        )
        reconstructions = [
            pipeline.reconstruct_frame(frame, reconstructor) for frame in open_frames(recording)
        ]
        images = map(pipeline.tone_mapper.map_image, reconstructions)
        panes.append([smoother.render(image, time) for image, time in zip(images, TIMES, strict=True)])
    return np.concatenate(panes, axis=2)


def decode_video(path):
    with av.open(path) as container:
        frames = list(container.decode(video=0))
        return [frame.time for frame in frames], [frame.to_ndarray(format="rgb24") for frame in frames]


def compute_pane_error(exported, expected):
    panes = [cv2.resize(pane, (512, 512), interpolation=cv2.INTER_CUBIC) for pane in np.hsplit(expected, 2)]
    return np.abs(np.float32(exported[:512]) - np.hstack(panes)).mean()


def assert_refused(result, cause):
    assert result.exit_code != 0
    assert cause in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(("suffix", "tolerance"), [(".mp4", 3), (".webm", 3), (".gif", 7)])
def test_video_shows_the_replay_at_its_recorded_times(recording, replay_images, tmp_path, suffix, tolerance):
    path = tmp_path / f"vidéo 1{suffix}"
    assert run_flatview("export", recording, "--out", path).exit_code == 0
    times, images = decode_video(path)
    assert times == pytest.approx(TIMES, abs=0.002)
    assert max(map(compute_pane_error, images, replay_images)) < tolerance
    assert_refused(run_flatview("export", recording, "--out", path), "already exists")


def test_stills_equal_the_replay(recording, replay_images, tmp_path):
    assert run_flatview("export", recording, "--out", tmp_path).exit_code == 0
    images = [read_image(path) * 255 for path in sorted(tmp_path.iterdir())]
    assert len(images) == 6
    assert max(map(compute_pane_error, images, replay_images)) < 0.1


def test_mp4_is_streamable_h264_with_colour_tags_and_the_requested_rate(recording, tmp_path):
    path = tmp_path / "a.mp4"
    assert run_flatview("export", recording, "--out", path, "--every", 2, "--fps", 12).exit_code == 0
    with av.open(path) as container:
        stream = container.streams.video[0]
        codec = stream.codec_context
        assert (stream.frames, stream.average_rate, codec.name, codec.pix_fmt) == (3, 12, "h264", "yuv420p")
        assert (codec.colorspace, codec.color_primaries, codec.color_trc, codec.color_range) == (6, 1, 13, 1)
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    for pane in np.hsplit(decode_video(path)[1][0][:512], 2):
        image = cv2.resize(pane, (64, 64), interpolation=cv2.INTER_AREA)
        assert compute_correlation(image, load_scene(create_small_calibration()) ** (1 / 2.2)) > 0.6


def test_fast_gif_keeps_its_duration_with_frames_that_browsers_honour(recording, tmp_path):
    options = "--fps", 100, "--method", "tikhonov"
    assert run_flatview("export", recording, "--out", tmp_path / "a.gif", *options).exit_code == 0
    assert decode_video(tmp_path / "a.gif")[0] == pytest.approx([0, 0.02, 0.04])


@pytest.mark.parametrize("option", [("--lambda", 1), ("--focus", 60)])
def test_stills_follow_the_frame_range_and_options(recording, tmp_path, option):
    options = "--method", "tikhonov", "--start", 4
    assert run_flatview("export", recording, "--out", tmp_path / "all", *options).exit_code == 0
    assert run_flatview("export", recording, "--out", tmp_path / "one.png", *options, *option).exit_code == 0
    first, second = sorted((tmp_path / "all").iterdir())
    assert (first.name, second.name) == ("prise é_000004.png", "prise é_000005.png")
    assert not np.array_equal(read_image(first), read_image(tmp_path / "one.png"))


def test_cancelled_video_leaves_no_file(recording, tmp_path):
    export = FrameExport(recording, tmp_path / "a.mp4", ExportOptions(["tikhonov"]), ReconstructionOptions())
    cancel = threading.Event()
    assert export.run(lambda fraction: fraction >= 0.5 and cancel.set(), cancel) == (3, 0, True)
    assert not any(tmp_path.iterdir())


def test_raw_export_keeps_the_bayer_order_and_recovers_a_truncated_log(tmp_path):
    directory = write_recording(tmp_path / "take", bayer="RGGB")
    expected = [frame.raw for frame in open_frames(directory)]
    (log_path := directory / "frames.jsonl").write_bytes(log_path.read_bytes()[:300])
    result = run_flatview("export", directory, "--raw", "--out", tmp_path / "raw")
    assert result.exit_code == 0
    assert "frames.jsonl: is truncated" in result.stderr
    frames = open_frames(tmp_path / "raw")
    assert np.array_equal([frame.raw for frame in frames], expected)
    assert {frame.bayer for frame in frames} == {"RGGB"}


def test_mismatch_warning_names_the_file(recording, small_calibration_file, tmp_path):
    write_image(tmp_path / "flipped.png", open_frames(recording)[0].raw[:, ::-1])
    result = run_flatview(
        "export",
        tmp_path / "flipped.png",
        "--out",
        tmp_path / "a.png",
        "--calibration",
        small_calibration_file,
    )
    assert result.exit_code == 0
    assert any("flipped.png" in line and "residual" in line for line in result.stderr.splitlines())


@pytest.mark.parametrize("options", [[], ["--raw"], ["--overwrite"], ["--raw", "--overwrite"]])
@pytest.mark.parametrize(
    ("input_name", "output_name"), [("x.png", "."), ("x.png", "x.png"), (".", "."), (".", "y.png")]
)
def test_export_never_writes_over_or_among_its_inputs(
    recording, small_calibration_file, tmp_path, input_name, output_name, options
):
    write_image(path := tmp_path / "x.png", open_frames(recording)[0].raw)
    content = path.read_bytes()
    options = [*options, "--method", "tikhonov", "--calibration", small_calibration_file]
    result = run_flatview("export", tmp_path / input_name, "--out", tmp_path / output_name, *options)
    assert_refused(result, "input")
    assert "--overwrite" not in result.stderr
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (content, [path])


@pytest.mark.parametrize(
    ("output_name", "options", "cause"),
    [("a.avi", [], ".mp4"), ("a.mp4", ["--raw"], "need a directory"), ("a.mp4", ["--start", 6], "last is 5")],
)
def test_invalid_export_writes_nothing(recording, tmp_path, output_name, options, cause):
    assert_refused(run_flatview("export", recording, "--out", tmp_path / output_name, *options), cause)
    assert not any(tmp_path.iterdir())


def test_raw_export_takes_an_unreported_bayer_order_from_the_calibration(tmp_path):
    header, calibration = create_header((256, 320), bayer=None), create_small_calibration(bayer="GRBG")
    with closing(RecordingWriter(tmp_path / "take", header, calibration)) as writer:
        writer.write_frame(RawFrame(np.zeros((256, 320), np.uint16)))
    assert run_flatview("export", tmp_path / "take", "--raw", "--out", tmp_path / "a.tif").exit_code == 0
    assert open_frames(tmp_path / "a.tif")[0].bayer == "GRBG"


def test_video_evens_out_jitter_and_shortens_a_long_gap(recording, tmp_path):
    raw, times = open_frames(recording)[0].raw, [0, 0.1, 0.22, 0.3, 0.4, 40_000, 40_000.1]
    with closing(
        RecordingWriter(tmp_path / "take", create_header(raw.shape), create_small_calibration())
    ) as writer:
        for index, time in enumerate(times):
            writer.write_frame(RawFrame(raw, index, received_time=time))
    assert (
        run_flatview(
            "export", tmp_path / "take", "--method", "tikhonov", "--out", tmp_path / "a.mp4"
        ).exit_code
        == 0
    )
    assert decode_video(tmp_path / "a.mp4")[0] == pytest.approx(
        [0, 0.1, 0.2, 0.3, 0.4, 60.4, 60.5], abs=0.002
    )


def test_temporal_option_selects_the_filtered_panes(recording, tmp_path):
    panes = {}
    for option in ("--temporal", "--no-temporal", "--every=1"):
        assert (
            run_flatview("export", recording, "--out", tmp_path / option, "--frames", 3, option).exit_code
            == 0
        )
        panes[option] = np.hsplit(read_image(max((tmp_path / option).iterdir())), 2)
    default = panes["--every=1"]
    assert list(map(np.array_equal, default, panes["--temporal"])) == [True, False]
    assert list(map(np.array_equal, default, panes["--no-temporal"])) == [False, True]


@pytest.mark.parametrize("options", [[], ["--raw"]])
def test_export_never_replaces_a_capture_beside_its_input(
    recording, small_calibration_file, tmp_path, options
):
    for name in ("x.tif", "x.png"):
        write_image(path := tmp_path / name, open_frames(recording)[0].raw)
    content = path.read_bytes()
    options = [*options, "--overwrite", "--calibration", small_calibration_file]
    assert_refused(run_flatview("export", tmp_path / "x.tif", "--out", tmp_path, *options), "input captures")
    assert path.read_bytes() == content


def test_missing_header_is_reported_and_frames_are_recovered(recording, tmp_path):
    (shutil.copytree(recording, tmp_path / "copy") / "recording.json").unlink()
    result = run_flatview("export", tmp_path / "copy", "--raw", "--out", tmp_path / "raw")
    assert result.exit_code == 0
    assert "recording.json: is missing" in result.stderr
    actual, expected = ([frame.raw for frame in open_frames(path)] for path in (tmp_path / "raw", recording))
    assert np.array_equal(actual, expected)
