"""An image of the aligned shapes, to check before a long run."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from shapefill.geometry.transforms import normalize_points
from shapefill.io.atomic import atomic_write
from shapefill.training.dataset import TrainingSet

MAX_SHAPE_COUNT, COLUMN_COUNT = 48, 4
CELL_WIDTH, CELL_HEIGHT, RADIUS = 400, 150, 56  # in pixels
VIEW_AXES = ([0, 2], [1, 2], [0, 1])


def write_preview(dataset: TrainingSet, path: Path, overwrite: bool) -> None:
    """Write a PNG of evenly spaced shapes, each from the side, the front and above."""
    clouds = dataset.get_aligned_clouds()
    indices = np.linspace(0, len(clouds) - 1, min(len(clouds), MAX_SHAPE_COUNT)).astype(int)
    row_count = math.ceil(len(indices) / COLUMN_COUNT)
    image = Image.new("L", (CELL_WIDTH * COLUMN_COUNT, CELL_HEIGHT * row_count), "white")
    draw = ImageDraw.Draw(image)
    for cell, index in enumerate(indices):
        left, top = CELL_WIDTH * (cell % COLUMN_COUNT), CELL_HEIGHT * (cell // COLUMN_COUNT)
        name = ascii(dataset.sources[index].file.name)[1:-1]
        draw.text((left + 20, top + 8), name[:40], "black", font_size=14)
        cloud = RADIUS * normalize_points(clouds[index])
        for column, view in enumerate(VIEW_AXES):
            center = [left + RADIUS * (1.4 + 2.1 * column), top + RADIUS * 1.55]
            draw.point((cloud[:, view] * [1, -1] + center).ravel().tolist(), "black")
    with atomic_write(path, overwrite) as temporary:
        image.save(temporary, "PNG")
