import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from flatview import reconstructor, save_calibration
from flatview.evaluation.dataset import PairSource
from flatview.evaluation.evaluator import EvaluationConfig, Evaluator
from flatview.evaluation.metrics import compute_scores
from flatview.inference.metadata import ModelMetadata
from flatview.io.datasets import list_pairs
from flatview.io.images import read_image, write_image
from flatview.training.export.paper import export_generator
from flatview.training.networks import vgg
from flatview.training.networks.paper import Generator, GeneratorConfig
from flatview.utils.output import REPLACE_EXISTING
from support.cameras import create_small_calibration
from support.commands import run_flatview


@pytest.fixture
def pairs(pair_set, tmp_path):
    """A writable directory with pairs 0 to 3."""
    return shutil.copytree(
        pair_set.directory, tmp_path / "pairs", ignore=shutil.ignore_patterns("[4-9].*", "1?.*")
    )


@pytest.fixture
def get_scores(pair_set, pairs):
    """Run `flatview evaluate --json`, by default for Tikhonov with the pairs' calibration."""

    def run_command(*options, method="tikhonov", calibrations=(pair_set.calibration_path,)):
        options += tuple(argument for path in calibrations for argument in ("--calibration", path))
        result = run_flatview("evaluate", pairs, "--method", method, "--no-lpips", "--json", *options)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return run_command


def score_pair(pair, method, **options):
    image = reconstructor(method, create_small_calibration(), **options)(pair.read_frame())
    return compute_scores(image, read_image(pair.image_path))


def test_table_json_and_figures_agree_with_the_python_interface(pair_set, pairs, tmp_path):
    calibration = create_small_calibration()
    generator = Generator(GeneratorConfig(2, calibration.crop_shape, calibration.scene_shape))
    generator.inversion.initialize_matrices(calibration.left[0], calibration.right[0])
    pseudoinverse = np.linalg.pinv(calibration.left.mean(0), 0.01)
    generator.inversion.left.data = generator.inversion.left.new_tensor(pseudoinverse.T)
    export_generator(generator, tmp_path / "a.onnx", ModelMetadata(input="planes", name="Mine | yours"))
    command = "evaluate", pairs, "--calibration", pair_set.calibration_path, "--no-lpips", "--device", "cpu"
    command += "--model", tmp_path / "a.onnx", "--out", tmp_path
    table = run_flatview(*command).stdout
    titles = [line.split(" | ")[0].strip("| ") for line in table.splitlines()[2:]]
    assert titles == ["Tikhonov", "Tikhonov, toned", "TV", "Shipped network", r"Mine \| yours"]
    assert (tmp_path / "table.md").read_text() == table

    methods = json.loads((tmp_path / "scores.json").read_text())["methods"]
    for title, name in (("Tikhonov", "tikhonov"), ("TV", "tv"), ("Shipped network", "network")):
        row = methods[title]["pictures"][3]
        assert (row["psnr"], row["ssim"]) == pytest.approx(score_pair(list_pairs(pairs)[3], name), rel=1e-4)
    assert f"{np.mean([row['psnr'] for row in methods['TV']['pictures']]):.2f}" in table.splitlines()[4]
    assert methods["Tikhonov, toned"]["psnr"] > methods["Tikhonov"]["psnr"] + 1

    assert read_image(tmp_path / "sheet.png").shape[1] // 256 == 6
    figure = read_image(tmp_path / "inversion.png")[-256:, :, 0]
    before, after = figure[:, :256], figure[:, -256:]
    assert after.diagonal().mean() / after.mean() > before.diagonal().mean() / before.mean() > 3
    assert "--overwrite" in run_flatview(*command).stderr


@pytest.mark.parametrize("name", ["other.mat", "camera.mat"])
def test_two_calibrations_are_scored_side_by_side(pair_set, get_scores, tmp_path, name):
    paths = [pair_set.calibration_path, tmp_path / name]
    save_calibration(create_small_calibration(1), paths[1])
    methods = get_scores(calibrations=paths)["methods"]
    labels = [path if name == "camera.mat" else path.name for path in paths]
    assert list(methods) == [
        f"{title} ({label})" for title in ("Tikhonov", "Tikhonov, toned") for label in labels
    ]
    expected = [get_scores(calibrations=[path])["methods"]["Tikhonov"]["psnr"] for path in paths]
    assert [methods[f"Tikhonov ({label})"]["psnr"] for label in labels] == pytest.approx(expected)
    assert expected[0] > expected[1] + 2


@pytest.mark.parametrize(("method", "title", "weight"), [("tikhonov", "Tikhonov", 0.05), ("tv", "TV", 8)])
def test_lambda_sets_the_regularization_weight(get_scores, pairs, method, title, weight):
    scores = get_scores("--lambda", weight, method=method)["methods"][title]
    assert scores["lambda"] == weight
    expected = score_pair(list_pairs(pairs)[0], method, lam=weight).psnr
    assert scores["pictures"][0]["psnr"] == pytest.approx(expected, rel=1e-4)


def test_automatic_lambda_is_optimal_on_pairs_that_are_not_scored(get_scores, pairs):
    content = get_scores("--lambda", "auto")
    scores = content["methods"]["Tikhonov"]
    assert content["tuning_pairs"] == ["0"]
    assert [row["name"] for row in scores["pictures"]] == ["1", "2", "3"]
    tuning_pair, *scored_pairs = list_pairs(pairs)
    lower, tuned, higher = (
        score_pair(tuning_pair, "tikhonov", lam=scores["lambda"] * factor).psnr for factor in (0.3, 1, 3)
    )
    assert tuned > max(lower, higher)
    for pair in scored_pairs:
        write_image(pair.image_path, 1 - read_image(pair.image_path), REPLACE_EXISTING)
    assert get_scores("--lambda", "auto")["methods"]["Tikhonov"]["lambda"] == scores["lambda"]


def test_bit_depth_sets_the_pixel_scale(get_scores, pairs):
    expected = get_scores()["methods"]["Tikhonov"]["psnr"]
    for pair in list_pairs(pairs):
        np.save(pair.capture_path.with_suffix(".npy"), pair.read_frame().raw >> 4)
        pair.capture_path.unlink()
    assert get_scores("--bit-depth", 12)["methods"]["Tikhonov"]["psnr"] == pytest.approx(expected, abs=1e-3)
    assert (
        run_flatview("evaluate", pairs, "--calibration", pairs / "camera.mat", "--bit-depth", 8).exit_code
        == 1
    )


def test_outputs_never_replace_or_join_the_inputs(pairs, tmp_path):
    command = "evaluate", "--calibration", pairs / "camera.mat", "--method", "tikhonov", "--overwrite"
    assert "input directory" in run_flatview(*command, pairs, "--out", pairs / "pictures").stderr
    content = shutil.copy(pairs / "pictures" / "0.png", tmp_path / "sheet.png").read_bytes()
    (tmp_path / "captures.txt").write_text("pairs/captures/0.png")
    (tmp_path / "images.txt").write_text("sheet.png")
    lists = "--file-lists", tmp_path / "captures.txt", tmp_path / "images.txt"
    assert "sheet.png: is one of the inputs" in run_flatview(*command, *lists, "--out", tmp_path).stderr
    assert (tmp_path / "sheet.png").read_bytes() == content
    assert not (tmp_path / "scores.json").exists()


def test_each_method_gets_its_own_distance(pairs):
    def compute_distances(images, ground_truth):
        return [-compute_scores(image, ground_truth, fit_gain=False).psnr for image in images]

    evaluator = Evaluator(EvaluationConfig(PairSource(pairs), [pairs / "camera.mat"], ["tikhonov"]))
    report = evaluator.compute_report(compute_distances)
    methods = json.loads(report.format_json())["methods"].values()
    assert [row["lpips"] for row in methods] == pytest.approx([-row["psnr"] for row in methods])
    assert "LPIPS" in report.format_table()


def test_file_lists_are_scored_without_importing_torch(pairs):
    for name in ("captures", "pictures"):
        (pairs / f"{name}.txt").write_text(f"{name}/0.png\n")
    program = "import sys; from flatview.cli.main import app; app(standalone_mode=False); print(*sys.modules)"
    arguments = "evaluate --file-lists captures.txt pictures.txt --calibration camera.mat --json --no-lpips"
    command = [sys.executable, "-c", program, *arguments.split()]
    output = subprocess.run(command, capture_output=True, text=True, cwd=pairs, check=True).stdout
    scores, modules = output.rstrip().rsplit("\n", 1)
    assert not {"torch", "lightning_fabric", "safetensors", "onnx", "matplotlib", "huggingface_hub"} & set(
        modules.split()
    )
    assert json.loads(scores)["methods"]["TV"]["psnr"] > 15


def test_failed_download_is_an_error_only_if_lpips_is_requested(pairs, monkeypatch):
    def raise_connection_error(*_):
        raise ConnectionError("no route")

    monkeypatch.setattr(vgg, "hf_hub_download", raise_connection_error)
    command = "evaluate", pairs, "--calibration", pairs / "camera.mat", "--method", "tikhonov"
    assert "Tikhonov" in run_flatview(*command).stdout
    assert "error: cannot download timm/vgg16.tv_in1k" in run_flatview(*command, "--lpips").stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--method magic", "method is 'magic'"),
        ("--lambda nan", "--lambda is 'nan'"),
        ("--lambda best", "--lambda is 'best'"),
        ("--lambda 1 --method network", "neither tikhonov nor tv"),
        ("--file-lists a b", "either a directory of pairs or two file lists"),
    ],
)
def test_invalid_option_is_named(pair_set, options, message):
    command = "evaluate", pair_set.directory, "--calibration", pair_set.calibration_path
    result = run_flatview(*command, *options.split())
    assert (result.exit_code, message in result.stderr) == (1, True)
