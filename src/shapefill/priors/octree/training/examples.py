"""Training examples: augmented shapes with the networks' targets, and simulated scans of them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.surfaces import ScalarGrid, sample_zero_level
from shapefill.geometry.transforms import MIRROR, build_similarity, transform_points
from shapefill.priors.octree.model.box import LATENT_DEPTH, Box, mask_covered_parts
from shapefill.priors.octree.model.denoisers import Conditioning, encode_scan
from shapefill.priors.octree.model.graph import group_children
from shapefill.priors.octree.training.labeled_shapes import LabeledShape, transform_shape
from shapefill.simulation import visibility

ZERO_WARP = np.zeros((2, 2, 2, 3))
BUFFER_SIZE = 120
MEAN_USE_COUNT = 4  # of an example, each time with a new scan, since rasterization is slow


def list_knots(box: Box, warp: Array) -> Array:
    """Return the (i, j, k, 3) positions of the displacements in `warp`, which span `box`."""
    axes = map(np.linspace, -box.half_extents, box.half_extents, warp.shape[:3], strict=True)
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1)


def rasterize_shape(parts: LabeledShape, box: Box, depth: int, warp: Array) -> Example:
    """Return the example on the grid of `depth`. `parts` are keyed by their indices."""
    cell_size, grid_shape = box.get_cell_size(depth), box.get_grid_shape(depth)
    sdf = torch.full(grid_shape, box.truncation)
    part_grid = torch.full(grid_shape, -1, dtype=torch.int16)
    knots = list_knots(box, warp) + warp
    weights = []  # (cells, knots) of linear interpolation along each axis
    for cell_count, knot_count in zip(grid_shape, warp.shape[:3], strict=True):
        centers = (torch.arange(cell_count) + 0.5) / cell_count * (knot_count - 1)
        weights.append((1 - (centers[:, None] - torch.arange(knot_count)).abs()).clamp(min=0))
    margin = 2.5 * box.truncation / cell_size
    for index, part in parts.items():
        points = (part.points + box.half_extents) / cell_size
        bounds = np.maximum([points.min(axis=0) - margin, points.max(axis=0) + margin + 1], 0)
        window = tuple(map(slice, *bounds.astype(int), strict=True))
        to_unit = build_similarity(np.diag(2 / (np.array(part.sdf.values.shape) - 1)), 1.0, -1.0)
        positions = transform_points(to_unit @ np.linalg.inv(part.pose @ part.sdf.affine), knots)
        grid = torch.from_numpy(positions[..., [2, 1, 0]]).float()  # grid_sample reads z, y, x
        for axis in (2, 1, 0):
            grid = torch.tensordot(weights[axis][window[axis]], grid, ([1], [2]))
        values = torch.from_numpy(part.sdf.values)[None, None]
        sampled = functional.grid_sample(values, grid[None], "bilinear", "border", True)[0, 0]
        part_grid[window].masked_fill_(sampled < sdf[window], index)
        sdf[window].clamp_(max=sampled)
    return Example(box, sdf.clamp_(min=-box.truncation), part_grid)


def downsample_grid(grid: Tensor, box: Box) -> Tensor:
    """Return the mean of a finer `grid` in each cell of the latent depth."""
    while grid.shape != box.get_grid_shape(LATENT_DEPTH):
        grid = grid[::2] + grid[1::2]
        grid = grid[:, ::2] + grid[:, 1::2]
        grid = (grid[..., ::2] + grid[..., 1::2]) / 8
    return grid


@dataclass(eq=False)
class Example:
    """One rasterized shape."""

    box: Box
    sdf: Tensor  # truncated, on a grid finer than the latent depth
    part_grid: Tensor  # the nearest part's index on that grid, or -1

    @property
    def sdf_grid(self) -> ScalarGrid:
        return self.box.build_grid(self.sdf.numpy())

    @cached_property
    def surface(self) -> tuple[Points, Points]:
        """(n, 3) points and normals."""
        return sample_zero_level(self.sdf_grid)

    @cached_property
    def occupancy(self) -> Tensor:
        """(x, y, z, 8) the fraction of each child of the split grid that is inside."""
        occupancy = (0.5 - self.sdf / self.sdf_grid.spacing).clamp_(0, 1)
        return group_children(downsample_grid(occupancy, self.box))

    @cached_property
    def distances(self) -> Tensor:
        """(2x, 2y, 2z) the SDF at each child's center, in truncations."""
        return downsample_grid(self.sdf, self.box) / self.box.truncation

    @cached_property
    def part_indices(self) -> Tensor:
        """(x, y, z, 8) each child's nearest part, or -1 far from all."""
        grid, step = self.part_grid, len(self.part_grid) // (2 * self.box.sides[0])
        first, second = (grid[n::step, n::step, n::step] for n in (step // 2 - 1, step // 2))
        # No sample lies at a cell's center, so alternate between the two nearest.
        is_odd = torch.from_numpy(sum(np.indices(first.shape, sparse=True)) % 2 == 1)
        return group_children(torch.where(is_odd, first, second)).char()

    @cached_property
    def splits(self) -> Tensor:
        """(x, y, z) whether the surface passes through each cell of the split grid."""
        return (self.occupancy.mean(3) - 0.5).abs() < 0.495

    def find_part_indices(self, points: Points) -> Array:
        """Return the (n,) nearest part of each of `points`, or -1 far from all."""
        grid = self.box.build_grid(self.part_grid.numpy())
        cells = np.rint((points - grid.origin) / grid.spacing).astype(int)
        return grid.values.take(np.ravel_multi_index(cells.T, grid.values.shape, mode="clip"))

    def compute_part_mask(self, scan: Points, part_count: int) -> Array:
        """Return (part_count,) floats: 1 for each part that `scan` covers."""
        part_indices = self.find_part_indices(scan)
        return mask_covered_parts(part_indices[part_indices >= 0], part_count)


@dataclass(eq=False)
class ExampleGenerator:
    """Augments and scans labeled solids. `spine` overrides its methods for spines."""

    shapes: list[LabeledShape]
    box: Box
    labels: list[int]
    is_symmetric: bool
    rng: Generator
    depth: int = LATENT_DEPTH
    buffer: list[Example] = field(default_factory=list)

    # The variation in size and the simulated registration error.
    log_scale_std: ClassVar[float] = 0.045
    pose_error_scale: ClassVar[float] = 2
    translation_std: ClassVar[tuple[float, float, float]] = (0.026, 0.026, 0.026)  # of the box

    def build_example(self, shape: LabeledShape, warp: Array = ZERO_WARP) -> Example:
        """Rasterize `shape`, displaced by `warp`."""
        parts = {self.labels.index(label): part for label, part in shape.items()}
        return rasterize_shape(parts, self.box, self.depth + 1, warp)

    def sample_shape(self) -> LabeledShape:
        return self.shapes[self.rng.integers(len(self.shapes))]

    def sample_affine(self) -> Array:
        """Return a (4, 4) transform that scales, may mirror, and simulates registration error."""
        rng = self.rng
        error = rng.choice([0.5, 1.1], p=[0.7, 0.3]) * self.pose_error_scale
        scales = np.exp(rng.normal(0, self.log_scale_std) + rng.normal(0, 0.035, 3))
        if self.is_symmetric and rng.random() < 0.5:
            scales *= MIRROR
        rotation = Rotation.from_rotvec(error * rng.normal(0, [2.5, 3.5, 4.5]), degrees=True)
        translation = rng.normal(0, self.translation_std) * self.box.longest_side * error
        return build_similarity(rotation.as_matrix() * scales, 1.0, translation)

    def sample_warp(self, shape: LabeledShape) -> Array:
        """Return (i, j, k, 3) displacements at knots: local ones, plus ones constant along Z."""
        rng, knot_counts = self.rng, [side // 4 + 1 for side in self.box.sides]
        local = rng.normal(0, 0.004, (*knot_counts, 3))
        axial = rng.normal(0, 0.0035, (*knot_counts[:2], 1, 3))
        amplitude = self.box.longest_side * rng.uniform(0.5, 1.8)
        return (local + axial + axial[:, ::-1] * MIRROR) * amplitude

    def generate_example(self) -> Example:
        """Return a newly augmented example."""
        shape = transform_shape(self.sample_shape(), self.sample_affine())
        return self.build_example(shape, self.sample_warp(shape))

    def sample_example(self) -> Example:
        """Return an example from a buffer of recently generated ones."""
        if len(self.buffer) < BUFFER_SIZE // 8 or self.rng.random() < 1 / MEAN_USE_COUNT:
            self.buffer = [*self.buffer[-BUFFER_SIZE:], self.generate_example()]
        return self.buffer[self.rng.integers(len(self.buffer))]

    def simulate_scan(self, example: Example) -> Points:
        """Return (n, 3) points of `example`: cut by a plane, seen from one side, or with a hole."""
        rng, points, radius = self.rng, example.surface[0], self.box.longest_side / 2
        mode = rng.choice(["cut", "solid cut", "view", "hole"], p=[0.5, 0.2, 0.22, 0.08])
        if mode == "view":
            sensor = visibility.sample_direction(rng, -90, 90) * rng.uniform(2, 5)
            scan = points[visibility.mask_visible(points / radius, sensor, 0.03, 0.04)]
        elif mode == "hole":
            center = rng.choice(points)
            scan = points[visibility.mask_outside_ball(points, center, rng.uniform(0, 0.5))]
        else:
            normal = visibility.sample_axis(rng) + rng.normal(0, rng.choice([0.15, 0.6]), 3)
            scan = points[visibility.mask_below_plane(points, normal, rng.uniform(0.2, 0.65))]
            if mode == "solid cut":  # a cropped label map, whose boundary includes the cut face
                grid = example.sdf_grid
                inside = np.argwhere(grid.values < 0) * grid.spacing + grid.origin
                distances = np.abs(inside @ normal - (scan @ normal).max()) / np.linalg.norm(normal)
                scan = np.concatenate([scan, inside[distances < grid.spacing / 2]])
        scan = scan[rng.permutation(len(scan))[: int(np.exp(rng.uniform(6, 9.5)))]]
        return scan + rng.normal(0, rng.uniform(0, 0.01) * radius, scan.shape)

    def sample_conditioning(self, example: Example, has_scan: bool) -> Conditioning:
        """Return the encoding of a random scan of `example`, or of none, as a batch of one."""
        scan = self.simulate_scan(example) if has_scan else np.empty((0, 3))
        return encode_scan(scan, example.compute_part_mask(scan, len(self.labels)), self.box)
