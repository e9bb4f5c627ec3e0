"""Which hypothesis explains a depth camera's view, and what it keeps."""

from pathlib import Path

import numpy as np
import pytest
import trimesh
from posed_views import BOTTLE, BOWL, CAN, MATRIX, MUG, build_pose, compute_iou, render_objects

import shapefill

pytestmark = pytest.mark.slow
SLAB = trimesh.creation.box(bounds=[(-0.06, -0.035, 0), (0.06, 0.035, 0.12)])


def complete_view(truth, azimuth=-50, elevation=35, seed=0):
    pose = build_pose(azimuth, elevation, truth.bounds.mean(axis=0))
    depths, labels = render_objects([truth], pose)
    view = shapefill.from_depth(depths, MATRIX, camera_to_world=pose)
    return shapefill.complete_scene(view, mask=labels, seed=seed).objects[1]


@pytest.mark.parametrize(
    ("truth", "types", "min_iou"),
    [(SLAB, ["box"], 0.92), (CAN, ["cylinder"], 0.92), (BOTTLE, ["revolution"], 0.88)],
)
def test_simple_solid_gets_its_type_and_dimensions(truth, types, min_iou):
    result = complete_view(truth)
    assert result.primitive == result.summary()["primitive"] and result.primitive["type"] in types
    dimensions, pose = result.primitive["dimensions"], np.array(result.primitive["pose"])
    np.testing.assert_allclose(np.sort(dimensions), np.sort(truth.extents), atol=0.005)
    np.testing.assert_allclose(pose[:3, 3], truth.bounds.mean(axis=0), atol=0.004)
    assert compute_iou(result.mesh, truth) > min_iou


def test_box_seen_from_straight_above_reaches_the_table():
    assert compute_iou(complete_view(SLAB, elevation=89.9).mesh, SLAB) > 0.8


def test_bowl_is_hollow_and_has_no_hole():
    result = complete_view(BOWL)
    assert result.primitive["wall_thickness"] < 0.01 and result.mesh.euler_number == 2
    assert BOWL.nearest.on_surface(result.mesh.vertices[::20])[1].mean() < 0.002
    assert compute_iou(result.mesh, complete_view(BOWL, seed=1).mesh) > 0.85


def test_tool_keeps_its_own_shape():
    bounds = [[(-0.09, -0.015, 0), (0.09, 0.015, 0.03)], [(0.05, -0.07, 0), (0.09, 0.07, 0.035)]]
    hammer = trimesh.boolean.union([trimesh.creation.box(bounds=corners) for corners in bounds])
    result = complete_view(hammer, elevation=50)
    assert result.mesh.volume < 0.7 * hammer.convex_hull.volume
    assert result.mesh.nearest.on_surface(hammer.sample(300, seed=0))[1].mean() < 0.003


def test_example_mug_is_round_and_hollow_with_an_open_handle():
    result = shapefill.complete(Path(__file__).parents[2] / "examples/mug-scan.ply")
    assert result.primitive["dimensions"] == pytest.approx([0.084, 0.084, 0.1], abs=0.004)
    assert result.primitive["wall_thickness"] == pytest.approx(0.006, abs=0.002)
    assert result.mesh.euler_number == 0  # the handle is the only loop
    assert result.mesh.volume == pytest.approx(MUG.volume, rel=0.2)


@pytest.mark.parametrize(("azimuth", "elevation"), [(-50, 35), (-70, 45)])
def test_cloud_of_a_desk_is_not_replaced_by_a_solid_box(azimuth, elevation):
    top = [(-0.1, -0.055, 0.09), (0.1, 0.055, 0.11)]
    sides = [[(x, -0.055, 0), (x + 0.006, 0.055, 0.1)] for x in (-0.1, 0.094)]
    desk = trimesh.boolean.union([trimesh.creation.box(bounds=box) for box in (top, *sides)])
    pose = build_pose(azimuth, elevation, desk.bounds.mean(axis=0))
    depths, labels = render_objects([desk], pose)
    points = shapefill.from_depth(depths, MATRIX, mask=labels, camera_to_world=pose).points
    result = shapefill.complete(points, "general", up="z")
    assert result.mesh.volume < 0.5 * desk.convex_hull.volume
