"""The shape store and the scan simulator, on shapes with analytic answers."""

import itertools
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import trimesh

from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import build_z_rotation
from shapefill.priors.volume.model.denoiser import Prediction
from shapefill.priors.volume.training import carving, store
from shapefill.priors.volume.training.batches import Batch, build_batch, perturb_box
from shapefill.priors.volume.training.carving import Resolution, ShapeTensors, SpaceCarver
from shapefill.priors.volume.training.distribution import BatchParameters, BatchSampler
from shapefill.priors.volume.training.losses import (
    compute_occupancy,
    compute_quantile_loss,
    compute_total_loss,
)
from shapefill.priors.volume.training.train import SINGLE_GRID_MIX
from shapefill.training.dataset import TrainingSet
from shapefill.training.sources import Source
from shapefill.training.trainer import Trainer

CPU = torch.device("cpu")
RESOLUTION = Resolution(24)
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
        group = vars(getattr(parameters, name))
        for field, value in values.items():
            group[field] = torch.tensor(value).to(group[field]).expand_as(group[field])
    return parameters


def build_sphere_batch(sphere_store, positions=((8, 0, 2),), **groups):
    """Return the batch of exact views of the unit sphere on a table, in a grid of half side 1.5."""
    identity, rng = np.eye(3).tolist(), np.random.default_rng(0)
    parameters = override_fields(
        BatchParameters(BatchSampler(rng, 1), sphere_store, 24, len(positions), SINGLE_GRID_MIX),
        shape={"to_world": identity, "to_shape": identity, "distance_scale": 1, "height_warp": 0},
        frame={
            "rotation": identity,
            "is_fitted": 1,
            "margin": 1.5,
            "face_errors": 0,
            "gap_errors": 0,
        },
        task={
            "is_whole": 0,
            "has_sensor": 1,
            "has_depth": 1,
            "has_mask": 1,
            "has_support": 1,
            "support_error": 0,
        },
        layout={
            "is_present": 0,
            "table_radius": 30,
            "wall_distance": 9,
            "clearance": -9,
            "floor_radius": 0,
        },
        views={"positions": positions, "pose_errors": 0, "border": [1, 0, 9], "ring_spacing": 1}
        | {"sensor_severity": 0, "mask_severity": 0, "max_error": 1},
        cloud={"is_cut": 0, "hole_radii": 0, "point_count": 1e6, "deviation": 0}
        | {"drift_amplitude": 0, "outlier_count": 0},
    )
    batch = build_batch(sphere_store.tensors, override_fields(parameters, **groups))
    return Batch(*(tensor[0] for tensor in batch))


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
    seeds = carver.select_seeds(points)
    grid = carver.centers.movedim(3, 0)
    nearest = carving.propagate_by_jumps(seeds, grid)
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
    shapes = store.build_store(dataset, np.arange(8), 0.3, Resolution(16), seconds, trainer)
    is_sphere = shapes.half_extents.min(axis=1) > 0.98
    assert len(shapes.tensors.sdfs) == len(shapes.probabilities) == expected_count
    assert shapes.probabilities.sum() == pytest.approx(1)
    assert shapes.probabilities[is_sphere].sum() == pytest.approx(0.7)
    assert shapes.dataset_shape_count == is_sphere.sum()
    assert message in caplog.text


def test_batch_has_the_analytic_sdf_rays_and_directions(sphere_store):
    batch = build_sphere_batch(sphere_store, [[8, 0, 0.1]])
    radii = (torch.tensor(np.indices((24, 24, 24))) - 11.5).norm(dim=0)
    assert (batch.sdf - (radii - 8))[radii < 12].abs().mean() < 0.2  # the radius is 12 / 1.5
    rays = batch.features[..., 6]
    assert (rays[23, 12, 12], rays[8, 12, 12], rays[12, 0, 20]) == (0.5, -0.5, 0.5)
    assert batch.up.tolist() == [0, 0, 1]
    assert batch.sensor_direction.tolist() == pytest.approx([1, 0, 0], abs=0.02)


def test_views_give_free_space_silhouettes_and_the_support(sphere_store):
    features, _, _, sdf, *_ = build_sphere_batch(sphere_store)
    hits, states, silhouettes, exclusions, support = features[..., [0, 7, 8, 9, 10]].unbind(3)
    assert sdf[hits > 0].abs().max() < 1 and hits[:9].sum() == 0
    assert (states[23, 12, 14], states[12, 12, 12], states[1, 12, 10]) == (0.5, -0.5, -0.5)
    assert silhouettes[sdf < -1].min() > 0.45 and exclusions[sdf < -1].max() < 0.05
    assert (silhouettes[12, 0, 16], exclusions[12, 0, 16]) == (0, 0.5)
    assert support[0, 0, 3] > 0.5 > support[0, 0, 4]  # the plane is between these voxels
    both = build_sphere_batch(sphere_store, [[8, 0, 2], [-8, 0, 2]]).features
    assert both[1, 12, 10, 7] == 0.5 and both[:9, ..., 0].sum() > 50


def test_neighbor_hides_the_object_without_excluding_it(sphere_store):
    layout = {"is_present": [1, 0], "directions": [1, 0, 0], "distances": 0.1, "scales": 0.6}
    clear = build_sphere_batch(sphere_store, [[8, 0, 0.1]])
    hidden = build_sphere_batch(sphere_store, [[8, 0, 0.1]], layout=layout)
    assert hidden.features[..., 0].sum() < 0.8 * clear.features[..., 0].sum()
    assert hidden.features[..., 9][hidden.sdf < -1].max() < 0.05


def test_sensor_loses_depth_but_not_the_silhouette(sphere_store):
    exact = build_sphere_batch(sphere_store)
    noisy = build_sphere_batch(sphere_store, views={"sensor_severity": 1.2})
    assert (noisy.features[..., 7] == 0).sum() > (exact.features[..., 7] == 0).sum() + 500
    assert noisy.features[..., 8][noisy.sdf < -2].min() > 0.45


def test_cloud_has_no_view_features_and_may_hold_its_floor_or_only_rings(sphere_store):
    task = {"has_depth": 0, "has_mask": 0, "has_support": 0}
    plain = build_sphere_batch(sphere_store, task=task).features
    assert not plain[..., 7:].any()
    floor = build_sphere_batch(sphere_store, task=task, layout={"floor_radius": 1.4})
    heights = (floor.features[..., 0] > plain[..., 0]).nonzero()[:, 2]
    assert len(heights) > 100 and set(heights.tolist()) <= {3, 4}
    rings = build_sphere_batch(sphere_store, task=task, views={"ring_spacing": 6})
    assert 0.2 < rings.features[..., 0].sum() / plain[..., 0].sum() < 0.6


def test_cut_and_point_count_limit_a_scan_of_the_whole_surface(sphere_store):
    cloud = {
        "is_cut": 1,
        "cut_normal": [0, 0, 1],
        "cut_rank": 768,
        "point_count": 100,
    }
    hits = (
        build_sphere_batch(sphere_store, task={"is_whole": 1}, cloud=cloud)
        .features[..., 0]
        .nonzero()
    )
    assert hits[:, 2].max() in (15, 16) and hits[:, 0].min() < 6  # z = 0.5, and the far side
    assert len(hits) == pytest.approx(100, rel=0.3)


def test_fitted_box_errs_only_where_the_scan_does_not_bound_it():
    errors = torch.tensor([[[2.0] * 3, [-2] * 3]])
    frame = SimpleNamespace(face_errors=0, gap_errors=errors)
    box, scanned = torch.tensor([[[-1.0] * 3, [1] * 3]]), torch.tensor([[[0.0, -1, -1], [1] * 3]])
    assert perturb_box(box, scanned, frame).tolist() == scanned.tolist()
    frame.gap_errors = -errors
    assert perturb_box(box, scanned, frame).tolist() == [[[-3, -1, -1], [1, 1, 1]]]


@pytest.mark.slow
def test_random_scans_lie_on_their_targets_and_exact_predictions_have_no_loss(sphere_store):
    sampler = BatchSampler(np.random.default_rng(0), 32)
    parameters = override_fields(
        BatchParameters(sampler, sphere_store, 24, 1, SINGLE_GRID_MIX),
        views={"max_error": 0.05},
        layout={"floor_radius": 0},
        cloud={"outlier_count": 0},
    )
    batch = build_batch(sphere_store.tensors, parameters)
    assert batch.sdf[batch.features[..., 0] > 0].abs().quantile(0.95) < 1.2
    logits, log_distances = compute_occupancy(batch.sdf).logit(1e-6), (batch.sdf.abs() + 0.25).log()
    exact = Prediction(logits, log_distances, batch.up, batch.sensor_direction)
    assert compute_total_loss(exact, batch) == pytest.approx(0, abs=1e-3)
    too_low, too_high = (
        compute_quantile_loss(exact._replace(log_quantile=log_distances + offset), batch.sdf)
        for offset in (-1, 1)
    )
    assert (too_low.mean(), too_high.mean()) == pytest.approx((0.9, 0.1), abs=1e-4)
