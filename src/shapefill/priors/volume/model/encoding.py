"""A scan as input channels on a grid that spans [-1, 1]³. Training and inference share it."""

from typing import NamedTuple

from shapefill.models.devices import Device, DeviceArray, get_namespace, to_float32
from shapefill.models.kernels import reduce_at

COVERAGE_WIDTH = 1.5  # voxels over which a mask is blurred
NO_HIT = 1e4  # the depth of an empty pixel
RAY_PIXEL_VOXELS = 1.5  # the pixel size of the depth map behind the ray channel
RAY_MAP_RATIO = 1.25  # pixels for each voxel along a side


class Projection(NamedTuple):
    """Each field is (batch, n). `u` and `v` are lengths in the image plane through the origin."""

    pixel: DeviceArray
    depth: DeviceArray
    u: DeviceArray
    v: DeviceArray


def build_voxel_centers(grid_size: int, device: Device = "cpu") -> DeviceArray:
    """Return the (grid_size, grid_size, grid_size, 3) voxel centers."""
    xp = get_namespace(device)
    axis = (xp.arange(grid_size, dtype=xp.float32, device=device) + 0.5) * (2 / grid_size) - 1
    return xp.stack(xp.meshgrid(axis, axis, axis, indexing="ij"), axis=-1)


def compute_norms(vectors: DeviceArray) -> DeviceArray:
    """Return the (..., 1) lengths of (..., 3) `vectors`, raised so that they can divide."""
    return ((vectors**2).sum(-1)[..., None] ** 0.5).clip(min=1e-6)


def build_camera_axes(sensor: DeviceArray) -> tuple[DeviceArray, DeviceArray, DeviceArray]:
    """Return right, down and forward for cameras at (..., 3) `sensor` that face the origin."""
    xp, forward = get_namespace(sensor.device), -sensor / compute_norms(sensor)
    x, y, z = xp.unstack(forward, axis=-1)
    right = xp.stack([y, 1e-4 - x, 0 * z], axis=-1)
    right = right / compute_norms(right)
    return right, xp.linalg.cross(forward, right), forward


def project_points(
    points: DeviceArray, sensor: DeviceArray, pixel_size: float | DeviceArray, map_size: int
) -> Projection:
    """Project (batch, n, 3) `points` into cameras at (batch, 3) `sensor` that face the origin."""
    xp, distance = get_namespace(points.device), compute_norms(sensor)
    x, y, z = xp.unstack(xp.stack(build_camera_axes(sensor), axis=1) @ points.mT, axis=1)
    depth = (z + distance).clip(min=0.05)
    u, v = x * distance / depth, y * distance / depth
    column, row = (
        xp.astype((w / pixel_size + map_size / 2).clip(0, map_size - 1), xp.int64) for w in (u, v)
    )
    return Projection(row * map_size + column, depth, u, v)


def render_depth(projection: Projection, is_valid: DeviceArray, map_size: int) -> DeviceArray:
    """Return the (batch, map_size²) least depth of the points in the (batch, n) mask `is_valid`."""
    depth = get_namespace(is_valid.device).where(is_valid, projection.depth, NO_HIT)
    return reduce_at(depth, projection.pixel, map_size**2, "amin").clip(max=NO_HIT)


def encode_hits(points: DeviceArray, is_valid: DeviceArray, grid_size: int) -> list[DeviceArray]:
    """Return six (batch, n, n, n) grids: hit, mean sub-voxel offset, hit mirrored in x and in y."""
    xp, position = get_namespace(points.device), (points.mT + 1) * (grid_size / 2)
    cell = xp.floor(position).clip(0, grid_size - 1)
    weight = to_float32(is_valid & (abs(points.mT) < 1).all(1))
    x, y, z = xp.unstack(xp.astype(cell, xp.int64), axis=1)
    index, shape = (x * grid_size + y) * grid_size + z, (len(points), *(grid_size,) * 3)
    offsets = xp.unstack(weight[:, None] * 3 * (position - cell - 0.5), axis=1)
    sums = [reduce_at(v, index, grid_size**3, "sum").reshape(shape) for v in (weight, *offsets)]
    means = [grid / sums[0].clip(min=1) for grid in sums]
    return [*means, xp.flip(means[0], axis=1), xp.flip(means[0], axis=2)]


def encode_scan(
    points: DeviceArray,
    is_valid: DeviceArray,
    sensor: DeviceArray,
    has_sensor: DeviceArray,
    views: DeviceArray,
    heights: DeviceArray,
) -> DeviceArray:
    """Return the (batch, n, n, n, 11) features: hits, rays, `views` and the support plane.

    `is_valid` masks the (batch, m, 3) `points`, and `has_sensor` the (batch, 3) `sensor`; both are
    in the grid's frame. `views` is from `encode_views`. `heights` are (batch, n³) voxels above the
    support plane, or infinity.
    """
    xp, size = get_namespace(points.device), round(heights.shape[1] ** (1 / 3))
    pixel_size, map_size = RAY_PIXEL_VOXELS * 2 / size, round(RAY_MAP_RATIO * size)
    centers = build_voxel_centers(size, points.device).reshape(1, -1, 3)
    scan, voxels = (project_points(p, sensor, pixel_size, map_size) for p in (points, centers))
    hit_depth = xp.take_along_axis(render_depth(scan, is_valid, map_size), voxels.pixel, axis=1)
    clearance = ((hit_depth - voxels.depth) * (size / 4)).clip(-1, 1)
    is_free = views[..., 0] > 0.25  # by over one voxel
    # The rays are +0.5 in observed free space, -0.5 behind the scan, and otherwise 0.
    rays = 0.5 * xp.where(hit_depth < NO_HIT, clearance, to_float32(is_free)) * has_sensor[:, None]
    support = 0.5 - 0.5 * xp.sign(heights) * (1 - 2 / (abs(heights) + 2))
    hits, context = encode_hits(points, is_valid, size), [rays, *xp.unstack(views, axis=2), support]
    return xp.stack(hits + [values.reshape(hits[0].shape) for values in context], axis=4)


def encode_views(
    clearances: DeviceArray, coverage: DeviceArray, is_inside: DeviceArray
) -> DeviceArray:
    """Return (batch, n³, 3): free or hidden space, the masks' agreement, and what they exclude.

    Each argument is (batch, views, n³): the voxels in front of the measured depth, or NaN if there
    is none; the blurred mask; and True within the image of a view that has a mask.
    """
    xp = get_namespace(clearances.device)
    is_missing, states = xp.isnan(clearances), (clearances / 2).clip(-1, 1)
    state = xp.max(xp.where(is_missing, -2, states), axis=1)
    # A pixel with no depth may show an occluder, behind which the object continues.
    visibility = xp.where(is_missing, 0.6, (2 * states + 0.5).clip(0, 1))
    inside, outside = coverage * is_inside, (1 - coverage) * visibility * is_inside
    agreement = inside.sum(1) / (inside + outside).sum(1).clip(min=1)
    return 0.5 * xp.stack([state * (state > -2), agreement, xp.max(outside, axis=1)], axis=2)
