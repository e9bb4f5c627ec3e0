"""Draw a depth frame beside its completed objects, from the front and from behind.

Usage: python benchmarks scenes.figure VIEW_DIRECTORY OUTPUT.jpg
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import shapefill
from shapefill.report.figure import compute_view_transforms, render_layers
from shapefill.report.view import build_scene_view

PANEL_SIZE = 480


def render_depth(view: Path) -> Image.Image:
    """Return the square around the masks, shaded by depth. Missing depths are black."""
    depths, labels = (np.array(Image.open(view / name)) for name in ("depth.png", "mask.png"))
    near, far = np.quantile(depths[(labels > 0) & (depths > 0)], [0.01, 0.99])
    shades = (240 - 140 * (depths - near) / (far - near)).clip(50, 255) * (depths > 0)
    row, column = np.argwhere(labels).mean(axis=0) / labels.shape
    image = Image.fromarray(shades.astype(np.uint8))
    return ImageOps.fit(image, (PANEL_SIZE, PANEL_SIZE), centering=(column, row))


def main(view: Path, output: Path) -> None:
    scene = shapefill.complete_scene(
        view / "depth.png", mask=view / "mask.png", intrinsics=view / "camera.json"
    )
    report = build_scene_view(scene)
    canvas = Image.new("RGB", (3 * PANEL_SIZE, PANEL_SIZE), "white")
    canvas.paste(render_depth(view))
    transforms = compute_view_transforms(report.completions[0].points, report.view_direction)
    for index, transform in enumerate(transforms, 1):
        pixels = render_layers(report.completions, transform, 2 * PANEL_SIZE)
        panel = Image.fromarray((255 * pixels).astype(np.uint8)).reduce(2)
        canvas.paste(panel, (index * PANEL_SIZE, 0), panel)
    canvas.save(output, quality=88)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
