"""Queries and collision meshes of a box whose uncertainty is 1 mm."""

import numpy as np
import pytest
import trimesh
from scene_fixtures import convert_to_mesh_shape

import shapefill

OFFSET = np.array([5e5, 4e6, 0])  # map coordinates


def make_result(extents, uncertainty=0.001):
    shape = convert_to_mesh_shape(trimesh.creation.box(extents).apply_translation(OFFSET))
    shape.fields["uncertainty"][:] = uncertainty
    return shapefill.Result(shape, shape, "general", np.eye(4), 1.0)


def test_distance_is_signed_and_occupancy_follows_the_uncertainty():
    result, points = make_result((0.1, 0.1, 0.1)), OFFSET + np.outer([0, 0.05, 0.051, 1], [1, 0, 0])
    np.testing.assert_allclose(result.query_sdf(points), [-0.05, 0, 0.001, 0.95], atol=1e-8)
    np.testing.assert_allclose(result.query_occupancy(points), [1, 0.5, 0.05, 0], atol=1e-5)
    assert result.query_occupancy(np.empty((0, 3))).shape == (0,)


@pytest.mark.parametrize("points", [[1, 2, 3], [[1, 2]], [[0, 0, np.nan]], "abc", None])
def test_invalid_points_are_rejected(points):
    with pytest.raises(shapefill.InputError, match="`points` must be"):
        make_result((1, 1, 1)).query_sdf(points)


@pytest.mark.parametrize(("confidence", "expected_offset"), [(0.9, 0.0062), (0.95, 0.0126)])
def test_collision_mesh_grows_with_the_confidence(confidence, expected_offset):
    mesh = make_result((0.1, 0.06, 0.04), 0.005).build_collision_mesh(confidence)
    assert mesh.is_watertight and mesh.body_count == 1
    np.testing.assert_allclose((mesh.extents - [0.1, 0.06, 0.04]) / 2, expected_offset, rtol=0.1)


def test_collision_mesh_contains_a_thin_and_certain_sheet():
    result = make_result((0.2, 0.1, 0.0005), 0)
    mesh = result.build_collision_mesh(0.1).apply_translation(-OFFSET)
    assert mesh.contains(result.mesh.vertices - OFFSET).all() and mesh.extents[2] < 0.01
    with pytest.raises(shapefill.InputError, match="between 0 and 1"):
        result.build_collision_mesh(1.0)
