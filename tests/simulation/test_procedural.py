import numpy as np
import pytest
import trimesh

from shapefill.simulation.procedural import primitives
from shapefill.simulation.procedural.catalog import (
    FAMILIES,
    UPRIGHT_FAMILIES,
    generate_procedural_mesh,
)


@pytest.mark.parametrize(
    ("part", "expected_volume"),
    [
        (primitives.build_block((5, 0, 0), (1, 2, 3)), 48),
        (primitives.build_block((0, 0, 0), (1, 2, 3), 1, 1), 8 * np.pi),
        (primitives.build_tube([[0, 0, 0], [3, 4, 0]], 0.5, is_square=True), 5),
        (primitives.build_lathe([1, 2, 2, 1, 1], [0, 0, 1, 1, 0], has_caps=False), 3 * np.pi),
    ],
)
def test_primitive_has_the_analytic_volume(part, expected_volume):
    assert abs(trimesh.Trimesh(*part).volume) == pytest.approx(expected_volume, rel=0.05)


@pytest.mark.parametrize("family", FAMILIES)
def test_family_generates_finite_three_dimensional_shapes(family):
    rng = np.random.default_rng(0)
    for _ in range(20):
        vertices = np.concatenate([points for points, _ in family(rng)])
        extents = np.ptp(vertices, axis=0)
        assert extents.min() > 0.02 * extents.max()
        if family in UPRIGHT_FAMILIES:  # it stands on the floor
            assert vertices[:, 2].min() == pytest.approx(0, abs=0.05)


def test_mesh_uses_every_vertex_and_depends_only_on_the_seed():
    for seed in range(10):
        first, second = (generate_procedural_mesh(np.random.default_rng(seed))[0] for _ in range(2))
        assert np.array_equal(np.unique(first.faces), np.arange(len(first.points)))
        assert np.array_equal(first.points, second.points)
