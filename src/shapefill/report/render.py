"""An orthographic software rasterizer for clouds and meshes."""

import math

import numpy as np
from scipy.ndimage import gaussian_filter

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.transforms import get_scale, transform_points
from shapefill.geometry.triangles import compute_area_normals
from shapefill.meshing.topology import compute_vertex_normals
from shapefill.report.view import Layer

LIGHT_DIRECTION = np.array([-0.35, 0.5, 0.79])  # right, up, towards the camera
FAR_PLANE = -9.0


def build_view_rotation(direction: Array) -> Array:
    """Return the rotation whose rows are right, up and the unit `direction` towards the camera."""
    right = np.cross([0, 0, 1], direction)
    right /= np.linalg.norm(right)
    return np.stack([right, np.cross(direction, right), direction])


def render_layers(layers: list[Layer], transform: Array, size: int) -> Array:
    """Return a (size, size, 4) RGBA image of the square [-1, 1]², after the (4, 4) `transform`."""
    z_buffer = np.full(size * size, FAR_PLANE)
    image = np.zeros((size * size, 4))
    for layer in layers:
        points = transform_points(transform, layer.points)
        colors = next(iter(layer.colors.values()))
        if layer.faces is not None:
            draw_fragments(z_buffer, image, *sample_fragments(points, layer.faces, colors, size))
            continue
        radius, pixel_size = layer.point_radius * float(get_scale(transform)), 2 / size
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
    column, row = np.floor((points[:, :2] * [1, -1] + 1) * size / 2).astype(int).T
    indices = np.flatnonzero((row >= 0) & (row < size) & (column >= 0) & (column < size))
    pixels, z = (row * size + column)[indices], points[indices, 2]
    np.maximum.at(z_buffer, pixels, z)
    is_visible = z == z_buffer[pixels]
    image[pixels[is_visible], :3], image[pixels[is_visible], 3] = colors[indices[is_visible]], 1


def sample_fragments(
    points: Points, faces: Array, colors: Array, size: int
) -> tuple[Points, Array]:
    """Return the positions and shaded colors of several samples per pixel of the front faces."""
    triangles = points[faces]
    normals = compute_vertex_normals(points, faces)
    attributes = np.hstack([points, colors * compute_shading(normals)[:, None]]).astype(np.float32)
    is_front = compute_area_normals(triangles)[:, 2] > 0
    longest_edges = np.linalg.norm(triangles - np.roll(triangles, 1, axis=1), axis=2).max(axis=1)
    subdivisions = np.ceil(longest_edges * size * 0.6).clip(1, size).astype(int)
    batches = [attributes]
    for count in np.unique(subdivisions[is_front]):
        first, second = np.triu_indices(count + 1)
        barycentric = np.stack([first, second - first, count - second], axis=1) / count
        corners = attributes[faces[is_front & (subdivisions == count)]]
        batches.append((barycentric.astype(np.float32) @ corners).reshape(-1, 6))
    fragments = np.concatenate(batches)
    return fragments[:, :3], fragments[:, 3:]


def compute_shading(normals: Array) -> Array:
    return 0.5 + 0.55 * np.clip(normals @ LIGHT_DIRECTION, 0, 1)
