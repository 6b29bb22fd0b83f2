"""File-to-file light-field operations. Each checks its outputs against all its inputs before it starts."""

from collections.abc import Sequence
from pathlib import Path

from flatview.io.images import write_image
from flatview.lightfield import formats
from flatview.lightfield.aperture import create_mask_svg, encode_views
from flatview.lightfield.evaluation import EncodingOptions, SceneScores, evaluate_scene
from flatview.lightfield.formats import FlipAxis
from flatview.lightfield.model import LightFieldModel
from flatview.lightfield.render import PreviewRenderer, VirtualLens, check_animation_path, write_animation
from flatview.lightfield.views import LightField, convert_views_to_uint8, estimate_disparity
from flatview.utils.images import resize_image
from flatview.utils.output import OutputGuard, write_text
from flatview.utils.progress import ProgressCallback


def encode_file(
    model: LightFieldModel, path: Path, output_path: Path, options: EncodingOptions, overwrite: bool
) -> None:
    """Write the coded image of the light field at `path`."""
    guard = OutputGuard(formats.list_input_paths(path, model.path), overwrite)
    guard.check_file(output_path)
    views = formats.read_views(path, options.flip)
    write_image(output_path, encode_views(views, model.code, options.noise, options.seed), guard)


def reconstruct_file(
    model: LightFieldModel, path: Path, directory: Path, linear: bool, bit_depth: int | None, overwrite: bool
) -> list[Path]:
    """Reconstruct the coded image at `path` into `directory`, and return the paths of the written files."""
    guard = OutputGuard([path, model.path], overwrite)
    guard.check_directory(directory)
    output_paths = [directory / formats.MOSAIC_NAME, directory / formats.DISPARITY_NAME]
    for output_path in output_paths:
        guard.check_file(output_path)
    coded_image = formats.read_coded_image(path, bit_depth)
    formats.write_light_field(directory, model.reconstruct_light_field(coded_image, linear=linear), guard)
    return output_paths


def animate_file(path: Path, output_path: Path, lens: VirtualLens, flip: FlipAxis, overwrite: bool) -> None:
    """Write a parallax animation of the light field at `path`."""
    guard = OutputGuard(formats.list_input_paths(path), overwrite)
    check_animation_path(output_path, guard)
    write_animation(output_path, convert_views_to_uint8(formats.read_views(path, flip)), lens, guard)


def write_mask(model: LightFieldModel, output_path: Path, aperture_mm: float, overwrite: bool) -> None:
    """Write the model's aperture code as an SVG at physical size."""
    write_text(output_path, create_mask_svg(model.code, aperture_mm), OutputGuard([model.path], overwrite))


def evaluate_files(
    model: LightFieldModel, paths: Sequence[Path], options: EncodingOptions, progress: ProgressCallback
) -> list[SceneScores]:
    """Score `model` on `paths`, each of which is a light field or a directory of light fields."""
    scene_paths = [scene_path for path in paths for scene_path in formats.find_light_fields(path)]
    scores = []
    for scene_path in scene_paths:
        scores.append(evaluate_scene(model, scene_path, options))
        progress(len(scores) / len(scene_paths))
    return scores


def load_light_field(
    model: LightFieldModel,
    path: Path,
    flip: FlipAxis = None,
    linear: bool = False,
    bit_depth: int | None = None,
) -> LightField:
    """Reconstruct a coded image, or read a complete light field and estimate disparity from its views."""
    if not formats.is_light_field(path):
        return model.reconstruct_light_field(formats.read_coded_image(path, bit_depth), linear=linear)
    views = convert_views_to_uint8(formats.read_views(path, flip))
    preview = PreviewRenderer(views)
    disparity = estimate_disparity(preview.views) / preview.scale
    return LightField(views, resize_image(disparity, views.shape[2:4]))
