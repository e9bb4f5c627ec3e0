"""The report as a PNG figure of the scan and its completion, from an orthographic rasterizer."""

import math
from collections.abc import Iterator
from dataclasses import replace
from importlib.resources import files
from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter

from shapefill.geometry import transforms
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.triangles import compute_area_normals
from shapefill.meshing.topology import compute_vertex_normals
from shapefill.report.view import MEASUREMENTS_CAPTION, Layer, ReportView, get_uncertainty_colors

FONT_FILE = files("shapefill.report") / "assets/dejavu/DejaVuSans.ttf"
WIDTH, HEIGHT, PANEL_SIZE, TABLE_ROW_HEIGHT = 1500, 640, 480, 28  # in pixels
TEXT_COLOR, CAPTION_COLOR = "#1d2430", "#5b6573"
LIGHT_DIRECTION = np.array([-0.35, 0.5, 0.79])  # right, up, towards the camera
FAR_PLANE = -9.0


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
        colors = get_uncertainty_colors(np.tile(np.linspace(0, 1, 400), (14, 1)))
        canvas.paste(Image.fromarray((255 * colors).astype(np.uint8)), (1050, 578))
        draw_text(canvas, f"Uncertainty, in {view.unit}", (1250, 570), color=CAPTION_COLOR)
        for fraction in (0, 0.5, 1):
            label = f"{fraction * view.max_uncertainty:g}"
            draw_text(canvas, label, (1050 + 400 * fraction, 612), color=CAPTION_COLOR)
    if view.measurements:
        draw_text(canvas, MEASUREMENTS_CAPTION, (WIDTH / 2, HEIGHT + 28), color=CAPTION_COLOR)
        start, end = 0.1 * WIDTH, 0.9 * WIDTH
        for index, row in enumerate(view.measurements, start=2):
            y = HEIGHT + TABLE_ROW_HEIGHT * index
            for x, cell in zip(np.linspace(start, end, 2 * len(row) + 1)[1::2], row, strict=True):
                draw_text(canvas, cell, (x, y))
            ImageDraw.Draw(canvas).line((start, y + 9, end, y + 9), CAPTION_COLOR)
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


def compute_view_transforms(points: Points, direction: Array) -> list[Array]:
    """Return (4, 4) views from `direction` and from the opposite azimuth.

    They have one scale, at which the (n, 3) `points` fit in both.
    """
    rotations = [build_view_rotation(direction), build_view_rotation(direction * [-1, -1, 1])]
    projections = [points @ rotation.T for rotation in rotations]
    centers = map(transforms.compute_box_center, projections)
    scale = 1.9 / max(np.ptp(projection[:, :2], axis=0).max() for projection in projections)
    return [
        transforms.build_similarity(rotation, scale, -scale * center)
        for rotation, center in zip(rotations, centers, strict=True)
    ]


def build_view_rotation(direction: Array) -> Array:
    """Return the rotation whose rows are right, up and the unit `direction` towards the camera."""
    right = np.cross([0, 0, 1], direction)
    right /= np.linalg.norm(right)
    return np.stack([right, np.cross(direction, right), direction])


def render_layers(layers: list[Layer], transform: Array, size: int) -> Array:
    """Return a (size, size, 4) RGBA image of the square [-1, 1]², after the (4, 4) `transform`."""
    z_buffer = np.full(size * size, FAR_PLANE, np.float32)
    image = np.zeros((size * size, 4), np.float32)
    for layer in layers:
        points = transforms.transform_points(transform, layer.points)
        colors = next(iter(layer.colors.values()))
        if layer.faces is not None:
            for fragments in sample_fragments(points, layer.faces, colors, size):
                draw_fragments(z_buffer, image, fragments[:, :3], fragments[:, 3:])
            continue
        radius, pixel_size = layer.point_radius * float(transforms.get_scale(transform)), 2 / size
        extent = int(radius / pixel_size)
        offsets = np.mgrid[-extent : extent + 1, -extent : extent + 1].reshape(2, -1).T
        for x, y in offsets * pixel_size / radius:  # each point is a sphere
            if x * x + y * y <= 1:
                normal = np.array([x, y, math.sqrt(max(0, 1 - x * x - y * y))])
                shaded = colors * compute_shading(normal)
                draw_fragments(z_buffer, image, points + radius * normal, shaded)
    # Darken the pixels that lie behind their neighborhood, which shows a cloud's relief.
    rgba, z = image.reshape(size, size, 4), z_buffer.reshape(size, size)
    alpha, sigma = rgba[..., 3], size / 70
    mean_z = gaussian_filter(z * alpha, sigma) / (gaussian_filter(alpha, sigma) + 1e-9)
    rgba[..., :3] *= 1.05 - np.clip(3 * (mean_z - z), 0, 0.4)[..., None]
    return rgba.clip(0, 1)


def draw_fragments(z_buffer: Array, image: Array, points: Points, colors: Array) -> None:
    """Draw one pixel for each point that passes the depth test."""
    size = math.isqrt(len(z_buffer))
    x, y, z = points.T.astype(np.float32, order="C")  # ufunc.at is slow on mixed dtypes
    column, row = (np.floor((axis + 1) * (size / 2)).astype(int) for axis in (x, -y))
    indices = np.flatnonzero((row >= 0) & (row < size) & (column >= 0) & (column < size))
    pixels, z = (row * size + column)[indices], z[indices]
    np.maximum.at(z_buffer, pixels, z)
    is_visible = z == z_buffer[pixels]
    image[pixels[is_visible], :3], image[pixels[is_visible], 3] = colors[indices[is_visible]], 1


def sample_fragments(points: Points, faces: Array, colors: Array, size: int) -> Iterator[Array]:
    """Yield (k, 6) positions and shaded colors, several for each pixel of the front faces."""
    triangles = points[faces]
    normals = compute_vertex_normals(points, faces)
    attributes = np.hstack([points, colors * compute_shading(normals)[:, None]]).astype(np.float32)
    is_front = compute_area_normals(triangles)[:, 2] > 0
    longest_edges = np.linalg.norm(triangles - np.roll(triangles, 1, axis=1), axis=2).max(axis=1)
    subdivisions = np.ceil(longest_edges * size * 0.6).clip(1, size).astype(int)
    yield attributes
    for count in np.unique(subdivisions[is_front]):
        first, second = np.triu_indices(count + 1)
        barycentric = np.stack([first, second - first, count - second], axis=1) / count
        corners = attributes[faces[is_front & (subdivisions == count)]]
        for batch in np.array_split(corners, 1 + len(corners) * len(first) // 100_000):
            yield (barycentric.astype(np.float32) @ batch).reshape(-1, 6)


def compute_shading(normals: Array) -> Array:
    return 0.5 + 0.55 * np.clip(normals @ LIGHT_DIRECTION, 0, 1)
