"""The fields and the point count of a result's cloud."""

import numpy as np
import pytest
import trimesh
from object_scans import BOX_EXTENTS, sample_box_view

from shapefill.completion.assembly import SurfaceEstimate, assemble_cloud
from shapefill.completion.options import Options
from shapefill.completion.preprocessing import preprocess_scan
from shapefill.geometry.shape import Shape

SCAN = sample_box_view(500)
SURFACE = np.asarray(trimesh.creation.box(BOX_EXTENTS).sample(3000, seed=0))


def assemble(fields, surface=SurfaceEstimate(SURFACE), **options):  # noqa: B008
    scan = preprocess_scan(Shape(SCAN, fields=fields), Options(**options))
    return assemble_cloud(scan, surface, np.eye(4), 0.01, lambda points: np.full(len(points), 0.1))


def test_generated_points_copy_appearance_and_have_no_measurements():
    values = {"scale_0": -5.3, "rot_0": 1.0, "f_dc_0": 0.4, "opacity": 2.0, "intensity": 7.0}
    fields = assemble({name: np.full(len(SCAN), value) for name, value in values.items()}).fields
    generated = {name: set(fields[name][fields["observed"] == 0]) for name in values}
    assert generated == {name: {value} for name, value in (values | {"intensity": 0}).items()}


def test_scan_fields_named_like_the_results_survive_with_a_prefix():
    own = {
        name: np.full(len(SCAN), i) for i, name in enumerate(["uncertainty", "scan_uncertainty"])
    }
    fields = assemble(own | {"inlier": np.full(len(SCAN), 2**62)}).fields
    assert fields["uncertainty"][0] == pytest.approx(0.01)
    assert [fields[f"scan_{name}"][0] for name in (*own, "inlier")] == [1, 0, 2**62]


def test_point_count_is_exact_when_refinement_merges_points():
    snapping = SurfaceEstimate(SURFACE, lambda observed, generated: generated.round(1))
    points = assemble({}, snapping, points=2048).points
    assert len(np.unique(points, axis=0)) == 2048
