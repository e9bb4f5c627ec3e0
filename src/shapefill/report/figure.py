"""The report as a PNG figure of the scan and its completion."""

from dataclasses import replace
from importlib.resources import files
from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.transforms import build_similarity, compute_box_center
from shapefill.report.render import build_view_rotation, render_layers
from shapefill.report.view import MEASUREMENTS_CAPTION, ReportView, get_uncertainty_colors

FONT_FILE = files("shapefill.report") / "assets/dejavu/DejaVuSans.ttf"
WIDTH, HEIGHT, PANEL_SIZE, TABLE_ROW_HEIGHT = 1500, 640, 480, 28  # in pixels
TEXT_COLOR, CAPTION_COLOR = "#1d2430", "#5b6573"


def render_figure(view: ReportView, title: str) -> bytes:
    """Return the PNG of `view`, with `title` as literal text."""
    scan, clutter, completion = view.scan, view.clutter, view.completions[0]
    points = np.concatenate([scan.points, completion.points])
    points = points[np.linalg.norm(points, axis=1) < 1.05] if len(points) else clutter.points
    front, back = compute_view_transforms(points, view.view_direction)
    # A wall would occlude the completion, so only the floor is drawn with it.
    is_floor = clutter.points[:, 2] < np.quantile(points[:, 2], 0.005) + 0.06
    floor_colors = {mode: colors[is_floor] for mode, colors in clutter.colors.items()}
    floor = replace(clutter, points=clutter.points[is_floor], colors=floor_colors)
    panels = {
        "Scan": ([clutter, scan], front),
        "Completion": ([floor, scan, completion], front),
        "From the other side": ([floor, scan, completion], back),
    }
    table_height = TABLE_ROW_HEIGHT * (len(view.measurements) + 2) if view.measurements else 0
    canvas = Image.new("RGB", (WIDTH, HEIGHT + table_height), "white")
    for index, (heading, (layers, transform)) in enumerate(panels.items()):
        pixels, left = render_layers(layers, transform, 2 * PANEL_SIZE), 15 + 495 * index
        panel = Image.fromarray((255 * pixels).astype(np.uint8)).reduce(2)
        canvas.paste(panel, (left, 64), panel)
        draw_text(canvas, heading, (left + PANEL_SIZE // 2, 56), 24)
    if next(iter(completion.colors)) == "uncertainty":
        draw_colorbar(canvas, view.max_uncertainty, view.unit)
    if view.measurements:
        draw_measurements(canvas, view.measurements)
    caption = "   ·   ".join(" ".join(item) for item in list(view.statistics.items())[:4])
    draw_text(canvas, title[:80], (45, 580), 21, anchor="ls")
    draw_text(canvas, caption, (45, 610), 15, CAPTION_COLOR, "ls")
    draw_text(canvas, view.disclaimer, (45, 634), 16, anchor="ls")
    canvas.save(buffer := BytesIO(), "PNG")
    return buffer.getvalue()


def draw_text(
    canvas: Image.Image,
    text: str,
    position: tuple[float, float],
    size: int = 15,
    color: str = TEXT_COLOR,
    anchor: str = "ms",  # the middle of the baseline
) -> None:
    font = ImageFont.truetype(str(FONT_FILE), size)
    line = " ".join(text.encode(errors="replace").decode().splitlines())
    ImageDraw.Draw(canvas).text(position, line, color, font, anchor)


def draw_measurements(canvas: Image.Image, rows: list[list[str]]) -> None:
    draw_text(canvas, MEASUREMENTS_CAPTION, (WIDTH / 2, HEIGHT + 28), color=CAPTION_COLOR)
    left, right = 0.1 * WIDTH, 0.9 * WIDTH
    for index, row in enumerate(rows, start=2):
        y = HEIGHT + TABLE_ROW_HEIGHT * index
        for x, cell in zip(np.linspace(left, right, 2 * len(row) + 1)[1::2], row, strict=True):
            draw_text(canvas, cell, (x, y))
        ImageDraw.Draw(canvas).line((left, y + 9, right, y + 9), CAPTION_COLOR)


def draw_colorbar(canvas: Image.Image, max_uncertainty: float, unit: str) -> None:
    colors = get_uncertainty_colors(np.tile(np.linspace(0, 1, 400), (14, 1)))
    canvas.paste(Image.fromarray((255 * colors).astype(np.uint8)), (1050, 578))
    draw_text(canvas, f"Uncertainty, in {unit}", (1250, 570), color=CAPTION_COLOR)
    for fraction in (0, 0.5, 1):
        label = f"{fraction * max_uncertainty:g}"
        draw_text(canvas, label, (1050 + 400 * fraction, 612), color=CAPTION_COLOR)


def compute_view_transforms(points: Points, direction: Array) -> list[Array]:
    """Return (4, 4) views from `direction` and from the opposite azimuth.

    They have one scale, at which the (n, 3) `points` fit in both.
    """
    rotations = [build_view_rotation(direction), build_view_rotation(direction * [-1, -1, 1])]
    projections = [points @ rotation.T for rotation in rotations]
    scale = 1.9 / max(np.ptp(projection[:, :2], axis=0).max() for projection in projections)
    return [
        build_similarity(rotation, scale, -scale * compute_box_center(projection))
        for rotation, projection in zip(rotations, projections, strict=True)
    ]
