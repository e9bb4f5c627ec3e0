"""Signed distances and exterior points of meshes, by space carving.

A voxel is outside if orthographic depth maps of the surface show it from two directions. So a
mesh may be open, self-intersecting or inconsistently oriented, and hidden cavities become solid.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt
from torch import Tensor
from torch.nn import functional

from shapefill.geometry import transforms
from shapefill.geometry.shape import Shape
from shapefill.geometry.triangles import normalize_vectors
from shapefill.models.kernels import reduce_at
from shapefill.priors.volume.model.denoiser import REFERENCE_GRID_SIZE
from shapefill.priors.volume.model.encoding import build_voxel_centers

SDF_HALF_EXTENT = 1.12
MAP_HALF_EXTENT = 1.95  # holds the SDF's cube from every direction
MIN_VIEW_COUNT = 2  # a single view may look through a hole
PROBE_DISTANCE = 0.035  # from the surface to the voxels on its two sides, at the reference grid
TWO_SIDED_LENGTH = 0.5
ROLL_REFERENCE = (0.31, 0.53, 0.79)  # parallel to no view, and oblique to the axes
MIN_AXIS_STRENGTH = 0.06  # below it, a shape is round and has no dominant horizontal axes
MIN_YAW, MAX_YAW = 0.03, 0.75  # radians; near 0 or 45°, the file's own heading is kept
MIN_HALF_EXTENT = 0.005

UNSET = 100.0  # the coordinates of a missing nearest point
MAX_DISTANCE = 3.0


class Resolution:
    """The sampling densities for a network with `grid_size` voxels a side, at least 16."""

    def __init__(self, grid_size: int) -> None:
        ratio = grid_size / REFERENCE_GRID_SIZE
        self.voxel_scale = 1 / ratio  # the voxel size over that of the reference grid
        self.sdf_size = int(96 * ratio)  # voxels along a side of a stored SDF
        self.dense_point_count = int(240_000 * ratio**3)  # surface samples that give the SDF
        self.point_count = int(49_152 * ratio**2)  # stored surface samples
        self.carving_view_count = int(58 * ratio)
        self.carving_map_size = int(104 * ratio)  # pixels along a side


class ShapeTensors(NamedTuple):
    """Shapes in the shape frame, as float16."""

    sdfs: Tensor  # (shapes, n, n, n) over ±`SDF_HALF_EXTENT`, negative inside
    points: Tensor  # (shapes, m, 3) on the exterior surface, in random order
    normals: Tensor  # (shapes, m, 3) outward unit vectors; on sheets, of `TWO_SIDED_LENGTH`
    half_extents: Tensor  # (shapes, 3)


class SpaceCarver:
    """Converts meshes to `ShapeTensors` at one resolution, on one device."""

    def __init__(self, resolution: Resolution, device: torch.device) -> None:
        self.resolution, self.device, self.views = resolution, device, []
        self.centers = build_voxel_centers(resolution.sdf_size, device) * SDF_HALF_EXTENT
        directions = transforms.sample_sphere_directions(resolution.carving_view_count)
        forward = np.concatenate([directions, np.eye(3), -np.eye(3)])
        right = normalize_vectors(np.cross(forward, ROLL_REFERENCE))
        for basis in self.centers.new_tensor(np.dstack([right, np.cross(forward, right), forward])):
            pixels, depths = self.project_points(self.centers.view(-1, 3), basis)
            self.views.append((basis, pixels.int(), depths.half()))

    def convert_meshes(self, meshes: Sequence[Shape]) -> ShapeTensors:
        """Return the tensors of `meshes`, which have +Z up."""
        count = self.resolution.dense_point_count
        samples = [sample_mesh(mesh, count, self.device) for mesh in meshes]
        points, normals, half_extents = map(torch.stack, zip(*samples, strict=True))
        is_outside = self.mask_outside_voxels(points)
        points, normals = self.select_exterior_points(points, normals, is_outside)
        seeds, grid = self.select_seeds(points), self.centers.movedim(3, 0)
        nearest = propagate_by_edt(seeds) if grid.is_cpu else propagate_by_jumps(seeds, grid)
        distances = (nearest - grid).square_().sum(1).sqrt_().clamp_(max=MAX_DISTANCE)
        sdfs = torch.where(is_outside.view(distances.shape), distances, -distances)
        stored = slice(self.resolution.point_count)
        tensors = sdfs, points[:, stored], normals[:, stored], half_extents
        return ShapeTensors(*(tensor.half() for tensor in tensors))

    def mask_outside_voxels(self, points: Tensor) -> Tensor:
        """Return the (batch, n³) mask of the voxels that (batch, m, 3) `points` do not hide."""
        view_counts = points.new_zeros(len(points), self.resolution.sdf_size**3, dtype=torch.uint8)
        for basis, voxel_pixels, voxel_depths in self.views:
            pixels, depths = self.project_points(points, basis)
            depth_map = reduce_at(depths, pixels, self.resolution.carving_map_size**2, "amin")
            view_counts += depth_map.half()[:, voxel_pixels] > voxel_depths
        return view_counts >= MIN_VIEW_COUNT

    def select_exterior_points(
        self, points: Tensor, normals: Tensor, is_outside: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the points beside an outside voxel, repeated to the same count, facing outward."""
        offsets = PROBE_DISTANCE * self.resolution.voxel_scale * normals
        is_front_outside = is_outside.gather(1, self.get_voxel_indices(points + offsets))
        is_back_outside = is_outside.gather(1, self.get_voxel_indices(points - offsets))
        factors = torch.where(is_front_outside, TWO_SIDED_LENGTH, -1.0)
        normals = normals * torch.where(is_back_outside, factors, 1.0)[..., None]
        is_exterior = is_front_outside | is_back_outside
        exterior_first = (~is_exterior).to(torch.uint8).argsort(dim=1, stable=True)
        exterior_counts = is_exterior.sum(1, keepdim=True).clamp(min=1)
        ranks = torch.arange(points.shape[1], device=self.device) % exterior_counts
        indices = exterior_first.gather(1, ranks)[..., None].expand(-1, -1, 3)
        return points.gather(1, indices), normals.gather(1, indices)

    def select_seeds(self, points: Tensor) -> Tensor:
        """Return (batch, 3, n, n, n): each voxel's point nearest its center, or `UNSET`."""
        indices, centers = self.get_voxel_indices(points), self.centers.view(-1, 3)
        squared = (points - centers[indices]).square().sum(2)
        is_nearest = squared <= reduce_at(squared, indices, len(centers), "amin").gather(1, indices)
        # The other points are written to an extra element, which is dropped.
        targets = torch.where(is_nearest, indices, len(centers))
        seeds = points.new_full((len(points), 3, len(centers) + 1), UNSET)
        seeds.scatter_(2, targets[:, None].expand(-1, 3, -1), points.mT)
        return seeds[..., :-1].unflatten(2, self.centers.shape[:3])

    def project_points(self, points: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
        """Return the flat pixel index and the depth of (..., 3) `points` in one view."""
        local, size = points @ basis, self.resolution.carving_map_size
        row, column = quantize_coordinates(local[..., :2], MAP_HALF_EXTENT, size).unbind(-1)
        return row * size + column, local[..., 2]

    def get_voxel_indices(self, points: Tensor) -> Tensor:
        size = self.resolution.sdf_size
        x, y, z = quantize_coordinates(points, SDF_HALF_EXTENT, size).unbind(-1)
        return (x * size + y) * size + z


def quantize_coordinates(values: Tensor, half_extent: float, size: int) -> Tensor:
    """Return the index of each value among `size` cells that span ±`half_extent`."""
    return ((values / half_extent + 1) * (size / 2)).long().clamp(0, size - 1)


def sample_mesh(mesh: Shape, count: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Return (count, 3) random points, their unoriented normals and the (3,) half extents.

    The points are uniform by area on the upright `mesh`, which is rotated onto its dominant axes.
    """
    assert mesh.faces is not None
    corners = transforms.normalize_points(mesh.points[mesh.faces.ravel()].astype(float))
    triangles = torch.from_numpy(corners.reshape(-1, 3, 3).astype(np.float32)).to(device)
    first, second, third = triangles.unbind(1)
    face_normals = torch.linalg.cross(second - first, third - first)
    cumulative_areas = face_normals.norm(dim=1).cumsum(0)
    quantiles, u, v = torch.rand(3, count, device=device)
    indices = torch.searchsorted(cumulative_areas, quantiles * cumulative_areas[-1])
    indices = indices.clamp(max=len(triangles) - 1)
    barycentric = torch.stack([1 - u.sqrt(), u.sqrt() * (1 - v), u.sqrt() * v], 1)
    points = (triangles[indices] * barycentric[..., None]).sum(1)
    normals = functional.normalize(face_normals, dim=1, eps=1e-20)[indices]

    rotation = points.new_tensor(transforms.build_z_rotation(estimate_yaw(normals).cpu().numpy()))
    points, normals = points @ rotation, normals @ rotation
    lower, upper = points.aminmax(dim=0)
    scale = ((upper - lower) / 2).max()
    half_extents = ((upper - lower) / 2 / scale).clamp(min=MIN_HALF_EXTENT)
    return (points - (lower + upper) / 2) / scale, normals, half_extents


def estimate_yaw(normals: Tensor) -> Tensor:
    """Return the heading, modulo 90°, on which the horizontal (n, 3) `normals` agree, or 0."""
    angles = 4 * torch.atan2(normals[:, 1], normals[:, 0])
    weights = normals[:, :2].square().sum(1).square()
    sine, cosine = (weights * angles.sin()).mean(), (weights * angles.cos()).mean()
    yaw = torch.atan2(sine, cosine) / 4
    has_axes = torch.hypot(sine, cosine) > MIN_AXIS_STRENGTH
    return torch.where(has_axes & (yaw.abs() > MIN_YAW) & (yaw.abs() < MAX_YAW), yaw, 0)


def propagate_by_edt(seeds: Tensor) -> Tensor:
    """Fill each voxel from the nearest seeded one, by SciPy's Euclidean distance transform."""
    find_nearest = partial(distance_transform_edt, return_distances=False, return_indices=True)
    return torch.stack([grid[:, *find_nearest((grid[0] == UNSET).numpy())] for grid in seeds])


def propagate_by_jumps(seeds: Tensor, grid: Tensor) -> Tensor:
    """Fill the (3, n, n, n) `grid` with its nearest seeds by jump flooding, which suits a GPU."""
    nearest, minima = seeds, (seeds - grid).square_().sum(1, keepdim=True)
    exponents = reversed(range((grid.shape[1] // 2).bit_length()))
    for step in (1, *(2**exponent for exponent in exponents)):
        for axis in (2, 3, 4):
            for shift in (step, -step):
                candidates = nearest.roll(shift, axis)
                squared = (candidates - grid).square_().sum(1, keepdim=True)
                nearest = torch.where(squared < minima, candidates, nearest)
                minima = torch.minimum(squared, minima)
    return nearest
