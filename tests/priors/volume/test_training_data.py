"""The shape store and the scan simulator, on shapes with analytic answers."""

import itertools
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh

from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import build_z_rotation
from shapefill.priors.volume.model.denoiser import Prediction
from shapefill.priors.volume.training import distance_transform, store
from shapefill.priors.volume.training.batches import build_batch, perturb_box
from shapefill.priors.volume.training.carving import ShapeTensors, SpaceCarver
from shapefill.priors.volume.training.distribution import sample_parameters
from shapefill.priors.volume.training.losses import compute_losses, compute_occupancy
from shapefill.priors.volume.training.resolution import derive_resolution
from shapefill.priors.volume.training.scanner import simulate_scan
from shapefill.priors.volume.training.scene import build_scene
from shapefill.training.dataset import TrainingSet
from shapefill.training.sources import Source
from shapefill.training.trainer import Trainer

CPU = torch.device("cpu")
RESOLUTION = derive_resolution(24)
SDF_VOXEL_SIZE = 2.24 / RESOLUTION.sdf_size
SPHERE = trimesh.creation.icosphere(3)


@pytest.fixture(autouse=True)
def seed_torch():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


@pytest.fixture(scope="module")
def carver():
    return SpaceCarver(RESOLUTION, CPU)


def convert_mesh(carver, vertices, faces):
    tensors = carver.convert_meshes([Shape(np.asarray(vertices), np.asarray(faces))])
    return ShapeTensors(*(tensor[0].float() for tensor in tensors))


@pytest.fixture
def sphere_store(carver):
    tensors = carver.convert_meshes([Shape(SPHERE.vertices, SPHERE.faces)])
    return store.ShapeStore(tensors, np.ones(1), np.ones(1, bool), np.ones((1, 3)), 1)


def override_fields(parameters, **groups):
    """Return `parameters` with the same value of the given fields in every example."""
    for name, values in groups.items():
        group = getattr(parameters, name)
        tensors = {
            field: torch.tensor(value).to(getattr(group, field)).expand_as(getattr(group, field))
            for field, value in values.items()
        }
        parameters = parameters._replace(**{name: group._replace(**tensors)})
    return parameters


@pytest.fixture
def clean_view(sphere_store):
    """The parameters of an exact view of the unit sphere from (4, 0, 0)."""
    identity = np.eye(3).tolist()
    return override_fields(
        sample_parameters(sphere_store, RESOLUTION, 1, np.random.default_rng(0)),
        shape={"to_world": identity, "to_shape": identity, "distance_scale": 1}
        | {"half_extents": 1, "height_warp": 0},
        camera={"positions": [[4, 0, 0], [-4, 0, 0], [0, 4, 0]], "is_active": [1, 0, 0]}
        | {"min_cosine": 0, "occluder": 0, "is_lidar": 0, "min_coverage": 0, "edge_smear": 0},
        background={"has_floor": 0, "has_wall": 0, "has_mask_border": 0},
        crop={"is_cut": 0, "hole_radii": 0, "point_count": 1e6},
        noise={"deviation": 0, "drift_amplitude": 0, "ripple_amplitude": 0, "outlier_count": 0},
        frame={
            "rotation": identity,
            "is_fitted": 1,
            "margin": 1.5,
            "face_errors": 0,
            "gap_errors": 0,
        },
        condition={"has_sensor": 1, "has_free_space": 1, "has_support": 0},
    )


def scan_sphere(sphere_store, parameters, **groups):
    parameters, tensors = override_fields(parameters, **groups), sphere_store.tensors
    scene = build_scene(
        tensors.points, tensors.normals, parameters.shape, parameters.background, 2000
    )
    scan = simulate_scan(scene, parameters, RESOLUTION)
    return scan.points[scan.is_valid]


def compute_image_radii(points):
    """Return the distances of `points` from the image center of the camera of `clean_view`."""
    return 4 * points[:, 1:].norm(dim=1) / (4 - points[:, 0])


def test_sphere_with_reversed_faces_and_a_hidden_core_has_the_analytic_sdf(carver):
    vertices = np.concatenate([SPHERE.vertices, 0.5 * SPHERE.vertices]) * 30 + 5e6
    faces = np.concatenate([SPHERE.faces[:, ::-1], SPHERE.faces + len(SPHERE.vertices)])
    sdf, points, normals, half_extents = convert_mesh(carver, vertices, faces)
    expected = carver.centers.norm(dim=3) - 1
    assert (sdf - expected).abs().mean() < 0.2 * SDF_VOXEL_SIZE
    # Nearer the surface, the spacing of the samples limits the accuracy.
    assert (sdf - expected)[expected.abs() > SDF_VOXEL_SIZE].abs().max() < SDF_VOXEL_SIZE
    assert points.norm(dim=1).min() > 0.98
    assert (points * normals).sum(1).quantile(0.02) > 0.98
    assert half_extents.tolist() == pytest.approx([1, 1, 1], abs=0.01)


def test_open_box_stays_hollow_and_a_box_with_a_small_hole_is_solid(carver):
    box = trimesh.creation.box().subdivide().subdivide().subdivide()
    is_interior = carver.centers.abs().amax(3) < 0.7
    open_box = convert_mesh(carver, box.vertices, box.faces[box.face_normals[:, 2] < 0.5])
    assert (open_box.sdfs[is_interior] > 0.25).float().mean() > 0.99
    assert (open_box.normals.norm(dim=1) < 0.6).float().mean() > 0.7  # its walls are two-sided
    punctured = convert_mesh(carver, box.vertices, box.faces[2:])
    assert (punctured.sdfs[is_interior] < -0.25).float().mean() > 0.98


def test_box_is_rotated_onto_its_own_axes(carver):
    box = trimesh.creation.box([4, 2, 1])
    shape = convert_mesh(carver, box.vertices @ build_z_rotation(np.array(0.5)).T, box.faces)
    assert shape.half_extents.tolist() == pytest.approx([1, 0.5, 0.25], abs=0.01)


def test_jump_flooding_matches_brute_force(carver):
    points = torch.rand(1, 20, 3) - 1
    seeds = distance_transform.select_seeds(
        points, carver.get_voxel_indices(points), carver.centers
    )
    grid = carver.centers.movedim(3, 0)
    nearest = distance_transform.propagate_by_jump_flooding(seeds, grid)
    expected = torch.cdist(carver.centers.view(-1, 3), points[0]).amin(1)
    errors = ((nearest - grid).norm(dim=1).ravel() - expected).abs()
    assert errors.max() < SDF_VOXEL_SIZE
    assert errors.median() < 1e-4


@pytest.mark.parametrize(
    ("seconds", "max_bytes", "expected_count", "message"),
    [(0.5, 2**30, 4, "5 shapes, chosen at random, are omitted"), (99, 500_000, 7, "fit in memory")],
)
def test_store_keeps_the_procedural_fraction_within_time_and_memory_limits(
    monkeypatch, caplog, seconds, max_bytes, expected_count, message
):
    sphere = Shape(SPHERE.vertices, SPHERE.faces)
    sources = [Source(Path("a.npz"), sphere.points, sphere, weight=1.0)] * 8
    dataset = TrainingSet("volume", sources, np.tile(np.eye(3), (8, 1, 1)))
    trainer = Trainer(100)
    monkeypatch.setattr(time, "monotonic", itertools.count().__next__)
    monkeypatch.setattr(store, "MAX_HOST_BYTES", max_bytes)
    shapes = store.build_store(dataset, np.arange(8), 0.3, derive_resolution(16), seconds, trainer)
    is_sphere = shapes.half_extents.min(axis=1) > 0.98
    assert len(shapes.tensors.sdfs) == len(shapes.probabilities) == expected_count
    assert shapes.probabilities.sum() == pytest.approx(1)
    assert shapes.probabilities[is_sphere].sum() == pytest.approx(0.7)
    assert shapes.dataset_shape_count == is_sphere.sum()
    assert message in caplog.text


def test_view_shows_the_cap_that_faces_the_camera(sphere_store, clean_view):
    x = scan_sphere(sphere_store, clean_view)[:, 0]
    assert x.min() > 0.18  # the rays are tangent at x = 1 / 4
    assert (x > 0.9).sum() > 0.9 * (sphere_store.tensors.points[0, :, 0] > 0.9).sum()
    two_views = scan_sphere(sphere_store, clean_view, camera={"is_active": [1, 1, 0]})
    assert (two_views[:, 0] < 0).float().mean() == pytest.approx(0.5, abs=0.05)


def test_cut_and_point_count_limit_a_scan_without_a_camera(sphere_store, clean_view):
    crop = {"is_cut": 1, "cut_normal": [0, 0, 1], "cut_rank": 768, "point_count": 1000}
    points = scan_sphere(sphere_store, clean_view, camera={"is_active": 0}, crop=crop)
    assert points[:, 2].max() == pytest.approx(0.5, abs=0.06)
    assert points[:, 0].min() < -0.9
    assert len(points) == pytest.approx(1000, rel=0.1)


def test_mask_leak_puts_the_rim_of_an_occluder_in_front_of_the_object(sphere_store, clean_view):
    camera = {"occluder": [0, 0, 0.5], "leak_width": 0.1, "leak_distance": 0.6}
    points = scan_sphere(sphere_store, clean_view, camera=camera)
    image_radii = compute_image_radii(points)
    assert image_radii.min() == pytest.approx(0.4, abs=0.01)
    assert points[image_radii < 0.49].norm(dim=1).min() > 1.5
    assert points[image_radii > 0.51].norm(dim=1).max() < 1.01


def test_silhouette_pixels_are_dropped_or_get_a_positive_depth_error(sphere_store, clean_view):
    view = override_fields(clean_view, camera={"pixel_size": 0.08})
    complete = compute_image_radii(scan_sphere(sphere_store, view))
    eroded = compute_image_radii(scan_sphere(sphere_store, view, camera={"min_coverage": 0.95}))
    assert (eroded < 0.85).sum() == (complete < 0.85).sum()
    assert eroded.max() < complete.max() - 0.01
    smeared = scan_sphere(sphere_store, view, camera={"edge_smear": 3})
    radii = compute_image_radii(smeared)
    assert radii.tolist() == pytest.approx(complete.tolist(), abs=1e-4)
    assert smeared[radii < 0.85].norm(dim=1).min() > 0.98
    assert smeared[:, 0].min() < 0


def test_fitted_box_errs_only_where_the_scan_does_not_bound_it(clean_view):
    frame = override_fields(clean_view, frame={"gap_errors": [[2] * 3, [-2] * 3]}).frame
    box, scanned = torch.tensor([[[-1.0] * 3, [1] * 3]]), torch.tensor([[[0.0, -1, -1], [1] * 3]])
    assert perturb_box(box, scanned, frame).tolist() == scanned.tolist()
    frame = frame._replace(gap_errors=-frame.gap_errors)
    assert perturb_box(box, scanned, frame).tolist() == [[[-3, -1, -1], [1, 1, 1]]]


def test_floor_and_wall_lie_in_their_planes(sphere_store, clean_view):
    background = {"has_floor": 1, "has_wall": 1, "wall_normal": [1, 0], "wall_distance": 1.2}
    camera = {"positions": [4, 0, 2]}
    points = scan_sphere(sphere_store, clean_view, background=background, camera=camera)
    x, _, z = points[points.norm(dim=1) > 1.02].T
    is_floor, is_wall = (z + 1).abs() < 1e-5, (x + 1.2).abs() < 1e-5
    assert (is_floor | is_wall).all()
    assert min(is_floor.sum(), is_wall.sum()) > 100


def test_batch_has_the_analytic_sdf_rays_and_directions(sphere_store, clean_view):
    batch = build_batch(sphere_store.tensors, clean_view, RESOLUTION)
    radii = (torch.tensor(np.indices((24, 24, 24))) - 11.5).norm(dim=0)
    assert (batch.sdf[0] - (radii - 8))[radii < 12].abs().mean() < 0.2  # the radius is 12 / 1.5
    rays = batch.features[0, ..., 6]
    assert (rays[23, 12, 12], rays[8, 12, 12], rays[12, 0, 0]) == (0.5, -0.5, 0.5)
    assert batch.up[0].tolist() == [0, 0, 1]
    assert batch.sensor_direction[0].tolist() == pytest.approx([1, 0, 0], abs=0.01)


@pytest.mark.slow
def test_random_scans_lie_on_their_targets_and_exact_predictions_have_no_loss(sphere_store):
    parameters = sample_parameters(sphere_store, RESOLUTION, 32, np.random.default_rng(0))
    parameters = override_fields(
        parameters,
        camera={"leak_width": 0, "edge_smear": 0},
        background={"has_floor": 0, "has_wall": 0},
        noise={"outlier_count": 0},
    )
    shapes = ShapeTensors(*(tensor[[0] * 32] for tensor in sphere_store.tensors))
    batch = build_batch(shapes, parameters, RESOLUTION)
    assert batch.sdf[batch.features[..., 0] > 0].abs().quantile(0.99) < 1.2
    logits, log_distances = compute_occupancy(batch.sdf).logit(1e-6), (batch.sdf.abs() + 0.25).log()
    exact = Prediction(logits, log_distances, batch.up, batch.sensor_direction)
    assert compute_losses(exact, batch).compute_total() == pytest.approx(0, abs=1e-3)
    too_low, too_high = (
        compute_losses(exact._replace(log_quantile=log_distances + offset), batch).quantile
        for offset in (-1, 1)
    )
    assert (too_low.mean(), too_high.mean()) == pytest.approx((0.9, 0.1), abs=1e-4)
