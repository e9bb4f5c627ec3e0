"""The selection of whole levels and the augmentation of bodies, on analytic vertebrae."""

import numpy as np
import pytest
from spine_fixtures import BODY_WIDTH, CANAL_WIDTH, LEVEL_SPACING, build_vertebra_sdf

import shapefill
from shapefill.geometry.surfaces import ScalarGrid, extract_labeled_mesh
from shapefill.morphometry.vertebra import fit_vertebra, measure_vertebra
from shapefill.priors.octree.model.box import Box
from shapefill.priors.octree.spine import anatomy
from shapefill.priors.octree.spine.training import SpineExampleGenerator, compute_body_warp
from shapefill.priors.octree.training.examples import list_knots
from shapefill.priors.octree.training.labeled_shapes import build_labeled_shape

SDF = build_vertebra_sdf()


def build_spine_sdfs(volumes):
    """Return a level for each of the relative `volumes`, with the first one at the top."""
    return {
        label: ScalarGrid(SDF.values, scale * SDF.origin - [0, 0, LEVEL_SPACING * index], 2 * scale)
        for index, (label, scale) in enumerate(enumerate(np.cbrt(volumes), 1))
    }


@pytest.mark.parametrize(
    ("volumes", "scanned", "expected", "note"),
    [
        ([0.85, 0.95, 1, 1, 1, 1], [3, 4], [1, 2, 3, 4, 5], None),
        ([0.3, 1, 1, 1, 1, 1], [2, 3, 4, 5, 6], [2, 3, 4, 5, 6], "L1 omitted"),
        ([1, 1, 1, 0.6, 1], [1, 2], [1, 2, 3], "L4, L5 omitted"),
        ([0.7, 1, 1, 1, 0.3], [1, 2, 3, 4, 5], [1, 2, 3, 4], "L5 omitted"),
    ],
)
def test_only_whole_levels_are_kept(volumes, scanned, expected, note):
    metadata = shapefill.load_prior("lumbar-spine").metadata
    mesh = extract_labeled_mesh(build_spine_sdfs(volumes))
    scan = mesh.points[np.isin(mesh.fields["label"], scanned) & (mesh.points[:, 0] < -25)]
    scan = np.random.default_rng(0).permutation(scan)
    assert anatomy.find_scanned_levels(mesh, scan) == scanned
    selected = anatomy.select_whole_levels(mesh, scan, metadata)
    assert np.unique(selected.fields["label"][selected.faces]).tolist() == expected
    notes = anatomy.describe_absent_levels(selected, metadata)
    assert [text.partition(":")[0] for text in notes] == ([note] if note else [])


@pytest.fixture(scope="module")
def examples():
    shapes = [build_labeled_shape(build_spine_sdfs([1]))]
    return SpineExampleGenerator(shapes, Box((16, 12, 8), 262), [1], True, np.random.default_rng(0))


def test_body_warp_changes_the_body_and_keeps_the_arch(examples):
    (spine,), knots = examples.shapes, list_knots(examples.box, np.zeros((33, 5, 3, 3)))
    warp = compute_body_warp(spine, knots, np.array([1, 1.2]), np.array([0, 0, 0.1]))
    original, warped = (examples.build_example(spine, k * warp).sdf_grid for k in (0, 1))
    vertebra = fit_vertebra(warped, 35_000, np.eye(3)[2])
    measurements = measure_vertebra(vertebra)
    assert measurements["body_width"] == pytest.approx(1.2 * BODY_WIDTH, abs=1.5)
    assert measurements["canal_width"] == pytest.approx(CANAL_WIDTH, abs=1.5)
    assert vertebra.center[2] == pytest.approx(2.7, abs=1)
    is_arch = original.list_centers()[:, 0] < -25
    np.testing.assert_allclose(
        warped.values.flat[is_arch], original.values.flat[is_arch], atol=1e-3
    )


def test_training_includes_small_spines(examples):
    poses = np.array([examples.sample_shape()[1].pose for _ in range(400)])
    scales = np.cbrt(np.linalg.det(poses))
    assert 0.05 < np.mean(scales < 0.88) < 0.2 and np.median(scales) == pytest.approx(1, abs=0.02)
