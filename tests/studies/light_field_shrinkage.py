"""PSNR gain over the open-aperture image on rendered light fields, without and with shrinkage.

Usage: `python tests/studies/light_field_shrinkage.py PHOTO_DIRECTORY [SCENES_PER_KIND]`.
"""

import sys
from pathlib import Path

import cv2
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from flatview.io.images import IMAGE_SUFFIXES, read_image
from flatview.utils.files import list_files
from flatview.utils.images import to_uint8
from support.light_field_scenes import SCENE_CONFIGS, compute_gains, render_scene
from support.light_fields import load_bundled_model

SCENE_SIZE = 192
LOSS_LIMIT_DB = 0.5


def format_row(label, gains):
    columns = (
        f"{column.mean():+6.2f} {column.min():+6.2f} {(column < -LOSS_LIMIT_DB).sum():4}"
        for column in np.transpose(gains)
    )
    return f"{label:24}{' | '.join(columns)}"


def main(photo_directory, scene_count=12):
    paths, model = list_files(Path(photo_directory), IMAGE_SUFFIXES), load_bundled_model()
    print(f"Mean and minimum gain in dB, and the count of scenes below −{LOSS_LIMIT_DB} dB")
    print(f"{'':24}{'one pass':>18} | {'with shrinkage':>18} | {'coded image':>18}")
    all_gains = []
    for kind_index, (kind, config) in enumerate(SCENE_CONFIGS.items()):
        gains = []
        for scene_index in range(int(scene_count)):
            rng = np.random.default_rng([1, kind_index, scene_index])
            photos = [to_uint8(read_image(paths[index])) for index in rng.integers(len(paths), size=3)]
            gains.append(compute_gains(model, render_scene(config, photos, SCENE_SIZE, rng)))
        print(format_row(kind, gains), flush=True)
        all_gains += gains
    print(format_row("all", all_gains))


if __name__ == "__main__":
    cv2.setNumThreads(1)
    main(*sys.argv[1:])
