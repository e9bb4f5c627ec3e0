"""Label maps, distance fields and closed meshes."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh
from file_fixtures import create_two_spheres

from shapefill.geometry.shape import LabelMap, Shape
from shapefill.geometry.surfaces import (
    ScalarGrid,
    compute_part_sdfs,
    extract_closed_surface,
    extract_labeled_mesh,
)
from shapefill.geometry.transforms import (
    build_similarity,
    transform_points,
)


def build_spheres_sdf(*spheres):
    """Return the SDF of the union of `spheres`, each (center, radius), on a unit grid."""
    cells = np.moveaxis(np.indices((40, 40, 40)), 0, 3)
    values = np.min([np.linalg.norm(cells - c, axis=3) - r for c, r in spheres], axis=0)
    return ScalarGrid(values.astype(np.float32), np.zeros(3), 1.0)


def convert_to_trimesh(shape):
    return trimesh.Trimesh(shape.points, shape.faces)


def test_label_map_with_thick_slices_becomes_its_surface():
    affine = build_similarity(np.diag([2.5, -1, 1]), 1.0, np.array([100, 50, 0]))
    centers = transform_points(affine, np.moveaxis(np.indices((16, 40, 40)), 0, 3))
    labels = 3 * (np.linalg.norm(centers - [120, 30, 20], axis=3) < 14)
    shape = Shape(centers[labels > 0], image=LabelMap(labels, affine))
    mesh = extract_labeled_mesh(compute_part_sdfs(shape, np.eye(4), 1.0))
    assert set(mesh.fields["label"]) == {3}
    assert np.abs(np.linalg.norm(mesh.points - [120, 30, 20], axis=1) - 14).mean() < 0.3


@pytest.mark.parametrize("removed_face_count", [0, 2])
def test_mesh_sdf_keeps_the_volume_despite_small_holes(removed_face_count):
    cube = trimesh.creation.box([20, 20, 20]).subdivide().subdivide().subdivide()
    shape = Shape(cube.vertices, cube.faces[removed_face_count:])
    mesh = extract_labeled_mesh(compute_part_sdfs(shape, np.eye(4), 0.8))
    assert convert_to_trimesh(mesh).volume == pytest.approx(cube.volume, rel=0.08)


def test_components_are_bridged_unless_dropped():
    sdf = build_spheres_sdf(((10, 10, 10), 8), ((28, 10, 10), 6), ((30, 30, 30), 1.5))
    bridged, mesh = (convert_to_trimesh(extract_closed_surface(sdf, limit)) for limit in (0, 0.04))
    assert bridged.body_count == 1 and bridged.bounds[1, 2] > 31
    assert mesh.is_watertight and mesh.body_count == 1
    np.testing.assert_allclose(mesh.bounds, [[2, 2, 2], [34, 18, 18]], atol=0.1)


def test_cavities_are_filled():
    sphere = build_spheres_sdf(((20, 20, 20), 10))
    shell = replace(sphere, values=np.abs(sphere.values) - 2)
    mesh = convert_to_trimesh(extract_closed_surface(shell))
    assert mesh.volume == pytest.approx(4 / 3 * np.pi * 12**3, rel=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_any_field_gives_one_closed_outward_surface(seed):
    values = np.random.default_rng(seed).normal(0.2, 1, (12, 12, 12)).round(1)
    sdf = ScalarGrid(values.astype(np.float32), np.zeros(3), 1.0)
    mesh = convert_to_trimesh(extract_labeled_mesh({1: sdf}))
    assert mesh.is_watertight and mesh.is_winding_consistent
    assert mesh.body_count == 1 and mesh.volume > 0


def test_sdf_of_a_labeled_part_ignores_the_other_parts():
    spheres = create_two_spheres()
    for label, sdf in compute_part_sdfs(spheres, np.eye(4), 2.0).items():
        part = spheres.points[spheres.fields["label"] == label]
        np.testing.assert_allclose(
            np.ptp(sdf.list_centers(), axis=0), np.ptp(part, axis=0) + 25, atol=1.1
        )
