"""Recognition of the shipped categories, for prior selection and for rejection."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import trimesh
from msgspec import UNSET, structs
from scipy.spatial.transform import Rotation

import shapefill
from shapefill import NoFit
from shapefill.completion.options import Options
from shapefill.completion.preprocessing import preprocess_scan
from shapefill.geometry.sampling import upsample_points
from shapefill.geometry.shape import Shape
from shapefill.geometry.triangles import normalize_vectors
from shapefill.io.files import read_shape
from shapefill.pipelines.selection import select_prior
from shapefill.priors.points.backend import PointsBackend, classify_scan
from shapefill.priors.points.categories import find_category, sample_oriented_points
from shapefill.priors.registry import get_shipped_prior
from shapefill.simulation.visibility import mask_visible

CATEGORIES = ("airplane", "car", "chair", "table")
CHAIR_SCAN = read_shape(Path(__file__).parents[3] / "examples/chair-scan.ply").points.astype(float)
ROTATION = Rotation.from_rotvec([0.9, -1.7, 0.4]).as_matrix()


def scan_surface(points):
    return points[mask_visible(points, np.array([2.0, 2.5, 1.5]), 0.05, 0.05)]


def scan_can():
    can = trimesh.creation.cylinder(radius=0.5, height=1.5)
    return scan_surface(np.asarray(trimesh.sample.sample_surface(can, 5000, seed=0)[0]))


def prepare_scan(points, **options):
    return preprocess_scan(Shape(points), Options(**options))


def test_only_the_shipped_priors_have_a_category():
    assert [find_category(get_shipped_prior(name)) for name in CATEGORIES] == list(CATEGORIES)
    chair = get_shipped_prior("chair")
    assert chair.metadata.category == "chair"
    arrays = chair.arrays | {"templates": chair.arrays["templates"][::-1]}
    assert find_category(replace(chair, arrays=arrays)) == "chair"
    earlier_copy = replace(
        chair, name="copy", metadata=structs.replace(chair.metadata, category=UNSET)
    )
    assert find_category(earlier_copy) == "chair"
    assert find_category(replace(earlier_copy, name="chair", arrays=arrays)) is None


def test_normals_of_a_sphere_are_radial():
    points = normalize_vectors(np.random.default_rng(0).normal(size=(1000, 3)))
    positions, normals = np.hsplit(sample_oriented_points(points), 2)
    assert np.abs((positions * normals).sum(axis=1)).mean() > 0.99


@pytest.mark.parametrize("up", [None, np.eye(3)[2]])
def test_log_odds_do_not_depend_on_pose_or_units(up):
    expected = classify_scan(prepare_scan(CHAIR_SCAN, up=up))
    moved_up = None if up is None else ROTATION @ up
    actual = classify_scan(prepare_scan(1000 * CHAIR_SCAN @ ROTATION.T + 5e4, up=moved_up))
    assert actual == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("axis_scales", [(1, 0, 0), (1, 1, 0), (1, 1, 1)])
def test_log_odds_of_a_tiny_or_degenerate_scan_are_finite(axis_scales):
    points = np.random.default_rng(0).normal(size=(24, 3)) * axis_scales
    assert np.isfinite(list(classify_scan(prepare_scan(points, force=True)).values())).all()


@pytest.mark.slow
@pytest.mark.parametrize("category", CATEGORIES)
def test_selection_registers_only_the_prior_of_the_category(category):
    template = get_shipped_prior(category).arrays["templates"][0].astype(float)
    points = scan_surface(upsample_points(template, 4000, np.random.default_rng(0)))
    scan = prepare_scan(100 * points @ ROTATION.T, up=ROTATION[:, 2])
    assert select_prior(scan, None).name == category
    assert [name for name in CATEGORIES if get_shipped_prior(name) in scan.registrations] == [
        category
    ]


@pytest.mark.parametrize("up", [None, "z"])
def test_foreign_object_is_neither_recognized_nor_registered(up):
    scan = prepare_scan(scan_can(), up=up)
    for prior in map(get_shipped_prior, CATEGORIES):
        assert PointsBackend(prior).score_scan(scan, must_recognize=True) is None
        assert prior not in scan.registrations


def test_degenerate_scan_is_left_to_other_priors():
    scan = prepare_scan(np.random.default_rng(0).random((500, 3)))
    assert PointsBackend(get_shipped_prior("chair")).score_scan(scan, must_recognize=True) is None


@pytest.mark.parametrize("category", ["airplane", "car", "table"])
def test_prior_of_another_category_rejects_a_chair(category):
    scan = prepare_scan(CHAIR_SCAN)
    with pytest.raises(NoFit, match=r"not of that category .*`up`.*; `prior='general'`"):
        PointsBackend(get_shipped_prior(category)).complete_scan(scan)


@pytest.mark.slow
def test_forced_wrong_result_has_a_low_fit():
    assert shapefill.complete(scan_can(), "car", up="z", force=True).fit < 0.3


@pytest.mark.slow
def test_users_prior_is_judged_by_its_registration_error_alone():
    car = get_shipped_prior("car")
    prior = replace(
        car,
        metadata=structs.replace(car.metadata, category=UNSET),
        arrays=car.arrays | {"templates": car.arrays["templates"] * np.float16(0.99)},
    )
    scan = prepare_scan(CHAIR_SCAN, up="z")
    registration = PointsBackend(prior).get_registration(scan)
    for ratio, is_rejected in ((0.8, True), (1.3, False)):
        metadata = structs.replace(prior.metadata, max_error=ratio * registration.error)
        limited = replace(prior, metadata=metadata)
        scan.registrations[limited] = registration = registration._replace(prior=limited)
        reason = PointsBackend(limited).find_rejection_reason(scan)
        assert ("registration error" in reason) if is_rejected else reason is None
        assert (registration.compute_fit(None) < 0.2) == is_rejected
