"""The signed distances and the descriptions of primitives, against analytic solids."""

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from shapefill.geometry.primitives import HALF_SIZES, PARAMETER_COUNT, THICKNESS, Primitive
from shapefill.geometry.transforms import build_similarity

AXES = Rotation.from_rotvec([0.3, -0.5, 0.2]).as_matrix()
POINTS = np.random.default_rng(0).uniform(-1, 1, (300, 3))


def build_primitive(type_name):
    parameters = np.zeros(PARAMETER_COUNT)
    parameters[HALF_SIZES], parameters[THICKNESS] = np.log([0.5, 0.3, 0.7]), np.log(0.1)
    return Primitive(type_name, AXES, parameters)


@pytest.mark.parametrize(
    ("type_name", "mesh"),
    [
        ("box", trimesh.creation.box([1, 0.6, 1.4])),
        ("cylinder", trimesh.creation.cylinder(0.5, 1.4, sections=96)),
        ("revolution", trimesh.creation.cylinder(0.5, 1.4, sections=96)),
    ],
)
def test_signed_distance_is_exact(type_name, mesh):
    expected = -mesh.nearest.signed_distance(POINTS @ AXES.T)
    np.testing.assert_allclose(build_primitive(type_name).compute_sdf(POINTS), expected, atol=1e-3)


def test_vessel_has_a_wall_a_bottom_and_an_opening():
    local = np.array([[0.45, 0, 0], [0, 0, -0.65], [0, 0, 0], [0, 0, 0.69]])
    vessel = build_primitive("vessel")
    assert (vessel.compute_sdf(local @ AXES) < 0).tolist() == [True, True, False, False]
    assert (vessel.compute_sdf(local @ AXES, is_filled=True) < 0).all()


@pytest.mark.parametrize("type_name", ["box", "cylinder", "prism", "loft"])
def test_surface_samples_are_on_the_surface(type_name):
    primitive = build_primitive(type_name)
    (samples,) = primitive.sample_surfaces(primitive.parameters[None])
    assert np.abs(primitive.compute_sdf(samples)).max() < 1e-3


def test_description_is_rigid_and_in_the_units_of_the_scan():
    description = build_primitive("box").describe(build_similarity(np.eye(3), 100.0, np.ones(3)))
    assert description["dimensions"] == pytest.approx([100, 60, 140])
    np.testing.assert_allclose(description["pose"], build_similarity(AXES.T, 1, 1.0), atol=1e-6)
