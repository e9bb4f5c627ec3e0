"""Labeled shapes for the category classifier, and simulated scans of them."""

import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.sampling import sample_indices, sample_surface
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import normalize_points
from shapefill.simulation import visibility
from shapefill.training.collection import compute_descriptors, compute_neighbor_distances
from shapefill.training.mesh_packs import read_mesh_pack

# The fraction of all scans that each source supplies. About a quarter of every class comes from
# dense meshes and the rest from sparse clouds, so that the sampling does not identify the class.
CLOUD_FRACTIONS = {
    "airplane/shapenet": 0.07,
    "car/shapenet": 0.125,
    "chair/modelnet": 0.07,
    "chair/cuboids": 0.035,
    "table/modelnet": 0.06,
    "table/cuboids": 0.04,
}
MESH_FRACTIONS = {"airplane": 0.025, "car": 0.045, "chair": 0.04, "table": 0.04, "other": 0.45}
DENSE_FRACTION = 0.25
VALIDATION_PERIOD = 7
DENSE_POINT_COUNT = 6_000
MODE_PROBABILITIES = {"view": 0.62, "two views": 0.1, "cut": 0.16, "lidar": 0.12}
CUBE_ROTATIONS = Rotation.create_group("O").as_matrix()

# The model-labelled category of a mesh is that of the first pattern found in "pack name", with
# the name in lowercase words. None marks shapes that could count as either class.
NAME_PATTERNS = [
    (
        r"^(gso|thingi10k|freecad_library) .*(chair|\btable\b|lack|sofa|airplane|\bcar\b|truck)",
        None,
    ),
    (r"^(gso|thingi10k|freecad_library) ", "other"),
    (r"^abo\S* (lamp|decor|bed|shelf|dresser|wardrobe|storage)\b", "other"),
    (r"lamp|\blight|\bfan\b|tire|paddle|tennis bat|calendar|aquarium|\bbin\b|\bvice\b", "other"),
    (r"^ysflight aircraft (ah|uh|v\b)|evtol|drone|heli|odedstein plane|spaceship", None),
    (r"^(ysflight|amvlab_aircraft) aircraft|biplane", "airplane"),
    (
        r"stool|bench|ottoman|pouf|bean ?bag|lounger|wheelchair|folded|(deck|beach|high) chair"
        r"|chair agne|sofa|couch|pohovky|\bseat\b|nightstand|bedside|side table|cabinet bed"
        r"|(pool|football|changing|dressing) table|table (tennis|top)|reception|info desk"
        r"|sink|decorated|broken|truck|pickup|\bvan\b|postvan|vito|ambulance|delivery|kart|\brace"
        r"|\bvehicle\b|polaris|car toy|covered car|speedster|rover|kiri"
        r"|^quaternius_vehicles (bob|challenger|dispatcher|executioner|imperial|insurgent|omen"
        r"|pancake|spitfire|striker|zenith)|kenney_vehicles craft",
        None,
    ),
    (r"chair|kresla|zidle", "chair"),
    (r"(?<! s)(?<!por|ege)table(?!t|ware)|desk|stolky|stoly|psaci", "table"),
    (r"^sketchfab_road_users .*(tank|rider|bus|cone|ped )", "other"),
    (r"^sketchfab_road_users|\b(car|hatchback|sedan|suv|taxi|cop|prius)\b|vehicles police", "car"),
    (r"", "other"),
]


class LabeledShape(NamedTuple):
    """A shape with +Z up. Its `weight` is the fraction of all scans that it supplies."""

    shape: Shape
    category: str
    weight: float
    is_validation: bool
    may_topple: bool = False


def read_labeled_shapes(directory: Path) -> list[LabeledShape]:
    """Read the four categories' clouds and the mesh packs under `directory`."""
    shapes = [
        shape
        for name, fraction in CLOUD_FRACTIONS.items()
        for shape in read_clouds(directory / f"{name}.npy", fraction)
    ]
    meshes = [
        mesh for path in sorted(directory.glob("general/*.npz")) for mesh in read_meshes(path)
    ]
    meshes += generate_structures(200, np.random.default_rng(0))
    for category, fraction in MESH_FRACTIONS.items():
        members = [mesh for mesh in meshes if mesh.category == category]
        scale = fraction / sum(mesh.weight for mesh in members)
        shapes += [mesh._replace(weight=mesh.weight * scale) for mesh in members]
    return shapes


def read_clouds(path: Path, fraction: float) -> list[LabeledShape]:
    """Validation takes clouds from the half that is farthest from any other cloud."""
    clouds = list(np.load(path).astype(np.float32))
    descriptors = compute_descriptors(clouds)
    distances = compute_neighbor_distances(descriptors, descriptors)
    is_validation = distances > np.median(distances)
    is_validation &= np.arange(len(clouds)) % VALIDATION_PERIOD < 2
    return [
        LabeledShape(Shape(cloud), path.parent.name, fraction / len(clouds), flag)
        for cloud, flag in zip(clouds, is_validation.tolist(), strict=True)
    ]


def read_meshes(path: Path) -> Iterator[LabeledShape]:
    """The variants of a design, whose names begin alike, are on the same side of the split."""
    for name, mesh in zip(np.load(path)["names"].tolist(), read_mesh_pack(path), strict=True):
        words = re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
        label = " ".join([path.stem, *(word for word in words if not word.isdigit())])
        category = next(value for pattern, value in NAME_PATTERNS if re.search(pattern, label))
        prefix_lengths = {"thingi10k": 1, "sweethome3d": None, "freecad_library": 4, "abo": 5}
        design = " ".join([path.stem, *words[: prefix_lengths.get(path.stem, 2)]])
        is_validation = zlib.crc32(design.encode()) % VALIDATION_PERIOD == 0
        if category:
            may_topple = mesh.may_topple and category == "other"
            yield LabeledShape(mesh.shape, category, mesh.weight, is_validation, may_topple)


def generate_structures(count: int, rng: Generator) -> Iterator[LabeledShape]:
    """Yield walls, corners, corridors and stairs, as extruded polylines."""
    profiles = [
        [(0, 1)],
        [(0, 1), (0.1, 0), (0, 0.3)],
        [(1, 0), (0, 1)],
        [(0, -1), (2, 0), (0, 1)],
        [(0, 0.3), (0.4, 0)] * 4,
        [(0, 0.2), (0.3, 0)] * 7,
    ]
    for index in range(count):
        steps = np.array([(0, 0), *profiles[index % len(profiles)]]) * rng.uniform(0.5, 1.5, 2)
        profile = np.insert(steps.cumsum(axis=0), 1, 0, axis=1)
        width = np.ptp(profile) * np.exp(rng.uniform(-0.3, 1.6))
        vertices = np.concatenate([profile, profile + np.array([0, width, 0])])
        size = len(profile)
        faces = np.arange(size - 1)[:, None, None] + [[0, 1, size], [1, size + 1, size]]
        yield LabeledShape(Shape(vertices, faces.reshape(-1, 3)), "other", 0.8, False, True)


def simulate_scans(
    shapes: list[LabeledShape], count: int, rng: Generator
) -> Iterator[tuple[int, str, Points]]:
    """Yield the index in `shapes`, the mode and the (n, 3) points of about `count` scans."""
    weights = np.array([shape.weight for shape in shapes])
    for index, scan_count in enumerate(rng.multinomial(count, weights / weights.sum())):
        if not scan_count:
            continue
        labeled = shapes[index]
        surface = normalize_points(sample_surface(labeled.shape, DENSE_POINT_COUNT, rng)[0])
        for _ in range(scan_count):
            points = surface
            is_other_mesh = labeled.shape.faces is not None and labeled.category == "other"
            if is_other_mesh and rng.random() > DENSE_FRACTION:
                points = surface[: rng.choice([1024, 2048, 2048])]
            mode = str(rng.choice(list(MODE_PROBABILITIES), p=list(MODE_PROBABILITIES.values())))
            if labeled.category == "car" and rng.random() < 0.2:
                mode = "lidar"
            matrix = np.diag(np.exp(rng.normal(0, 0.09, 3)))
            if labeled.may_topple and rng.random() < 0.4:
                matrix = rng.choice(CUBE_ROTATIONS) @ matrix
            scan = simulate_scan(points @ matrix.T, mode, rng)
            if len(scan) >= 40:
                yield index, mode, scan


def simulate_scan(points: Points, mode: str, rng: Generator) -> Points:
    """Return a noisy partial scan of (n, 3) `points`, of radius about 1, in random order."""
    if rng.random() < 0.15:  # floor removal takes the lowest points
        points = points[points[:, 2] > points[:, 2].min() + rng.uniform(0.02, 0.1)]
    if len(points) < 40:
        return points
    if mode == "cut":
        normal = visibility.sample_axis(rng) + rng.normal(0, rng.choice([0, 0, 0.4]), 3)
        mask = visibility.mask_below_plane(points, normal, rng.uniform(0, 0.55))
    else:
        if mode == "lidar":
            points = simulate_street(points, rng)
        mask = mask_sensor_view(points, mode == "lidar", rng)
        if mode == "two views":
            mask |= mask_sensor_view(points, False, rng)
    scan = points[mask]
    if len(scan) > 200 and rng.random() < 0.2:
        scan = scan[visibility.mask_outside_ball(scan, rng.choice(scan), rng.uniform(0.03, 0.25))]
    low, high = (50, 1200) if mode == "lidar" else (250, 12_000)
    count = min(int(np.exp(rng.uniform(np.log(low), np.log(high)))), 2048)
    scan = scan[sample_indices(len(scan), count, rng)]
    scan += rng.normal(0, rng.uniform(0, 0.012), scan.shape)
    if rng.random() < 0.15:  # the outliers that segmentation leaves
        outliers = scan[: int(len(scan) * rng.uniform(0, 0.02))]
        outliers += rng.normal(0, 0.06, outliers.shape)
    return rng.permutation(scan)


def simulate_street(points: Points, rng: Generator) -> Points:
    """Return (n, 3) `points` as a LiDAR finds them: with windows, ground, or the base occluded."""
    (x, y, z), (low, high) = points.T, np.quantile(points, [0, 1], axis=0)
    heights = (z - low[2]) / max(high[2] - low[2], 1e-6)
    is_kept = np.ones(len(points), bool)
    if rng.random() < 0.6:  # glass returns nothing, except at the pillars
        is_window = (heights > rng.uniform(0.55, 0.7)) & (heights < rng.uniform(0.85, 0.95))
        phases = (x + y) / rng.uniform(0.35, 0.7) + rng.random()
        is_kept &= ~is_window | (phases % 1 < 0.2) | (rng.random(len(points)) < 0.1)
    if rng.random() < 0.35:
        is_kept &= heights > rng.uniform(0.1, 0.55)
    elif rng.random() < 0.3:
        ground = rng.uniform(low - 0.05, high + 0.05, (len(points) // 30, 3))
        ground[:, 2] = low[2]
        return np.concatenate([points[is_kept], ground])
    return points[is_kept] if is_kept.sum() >= 40 else points


def mask_sensor_view(points: Points, is_lidar: bool, rng: Generator) -> Array:
    """Return the (n,) mask of `points` that a random camera or LiDAR measures."""
    elevations = (1, 14) if is_lidar else (-40, 85) if rng.random() < 0.12 else (-10, 55)
    sensor = visibility.sample_direction(rng, *elevations) * rng.uniform(2.5, 10 if is_lidar else 5)
    pixel_size = 0.03 + 1.3 / len(points) ** 0.5  # a sparser cloud has wider holes
    mask = visibility.mask_visible(points, sensor, pixel_size, pixel_size * rng.uniform(0.5, 1))
    if is_lidar:
        mask &= visibility.mask_lidar_rings(points, sensor, rng.uniform(0.04, 0.16), 0.035)
    return mask
