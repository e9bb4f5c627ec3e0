"""Completing objects from Python, with the shipped priors."""

import numpy as np
import pytest
import trimesh
from point_clouds import (
    CHAIR_MESH,
    CHAIR_SCAN,
    CHAIR_TRUTH,
    INTRINSICS,
    build_camera_pose,
    compute_chair_cd,
    render_chair_depth,
)
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import shapefill
from shapefill import InputError, NoFit
from shapefill.geometry.distances import compute_nearest_distances
from shapefill.geometry.sampling import estimate_spacing
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import build_similarity, get_scale, transform_points


@pytest.fixture(scope="module")
def chair():
    return shapefill.load_prior("chair")


@pytest.fixture(scope="module")
def result(chair):
    return shapefill.complete(CHAIR_SCAN, chair)


@pytest.mark.slow
def test_result_is_much_closer_to_the_truth_than_the_scan(result):
    assert compute_chair_cd(result.points) < min(12, compute_chair_cd(CHAIR_SCAN) / 2)
    np.testing.assert_allclose(result.pose, np.eye(4), atol=0.25)
    assert result.fit > 0.8
    assert result.labels is None


@pytest.mark.slow
def test_every_scan_point_is_kept_bit_for_bit_and_the_rest_matches_its_density(result):
    assert result.points[result.observed].tobytes() == CHAIR_SCAN.tobytes()
    assert (
        0.5 < estimate_spacing(result.points[~result.observed]) / estimate_spacing(CHAIR_SCAN) < 2
    )


@pytest.mark.slow
def test_uncertainty_covers_the_errors_of_generated_points(result):
    generated = ~result.observed
    errors = compute_nearest_distances(result.points[generated], CHAIR_TRUTH)
    uncertainty = result.uncertainty[generated]
    assert np.mean(errors < uncertainty) > 0.85
    assert np.mean(errors < uncertainty / 4) < 0.75  # an inflated uncertainty would cover them too
    assert np.median(result.uncertainty[result.observed]) < np.median(uncertainty) < 0.25


@pytest.mark.slow
def test_completion_is_equivariant_under_similarities(chair, result):
    scale, translation = 1000, [1.2e9, 1.1e10, 5e5]  # map coordinates, in millimeters
    motion = build_similarity(Rotation.random(random_state=1).as_matrix(), scale, translation)
    scan = transform_points(motion, CHAIR_SCAN.astype(float))
    moved = shapefill.complete(scan, chair)
    assert moved.points[moved.observed].tobytes() == scan.tobytes()
    inverse = np.linalg.inv(motion)
    np.testing.assert_allclose(inverse @ moved.pose, result.pose, atol=0.01)
    assert (
        compute_nearest_distances(transform_points(inverse, moved.points), result.points).mean()
        < 0.01
    )
    assert moved.uncertainty.mean() / scale == pytest.approx(result.uncertainty.mean(), rel=0.05)


@pytest.mark.slow
def test_result_is_deterministic_and_independent_of_samples(chair, result):
    repeated = shapefill.complete(CHAIR_SCAN, "chair", samples=2)
    assert repeated.points.tobytes() == result.points.tobytes()
    first, second = (sample.points[~sample.observed] for sample in repeated.samples)
    assert compute_nearest_distances(first, second).mean() > 0.01
    assert max(compute_chair_cd(sample.points) for sample in repeated.samples) < compute_chair_cd(
        CHAIR_SCAN
    )


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 300, 2048, 20_000])
def test_points_option_sets_the_count_of_distinct_uniform_points(chair, count):
    points = shapefill.complete(CHAIR_SCAN, chair, pose="aligned", points=count).points
    assert len(np.unique(points, axis=0)) == count
    if count > 1:
        distances = KDTree(points).query(points, 2)[0][:, 1]
        assert np.quantile(distances, 0.01) > 0.5 * np.median(distances)


@pytest.mark.slow
def test_up_and_size_hints_constrain_the_pose(chair):
    result = shapefill.complete(CHAIR_SCAN[:, [1, 2, 0]] * [1, -1, -1], chair, up="-y", size=1.9)
    np.testing.assert_allclose(result.pose[:3, 2] / get_scale(result.pose), [0, -1, 0], atol=1e-6)
    assert np.ptp(result.points, axis=0).max() == pytest.approx(1.9, rel=0.2)


@pytest.mark.slow
def test_initial_pose_is_refined(chair, result):
    perturbation = build_similarity(
        Rotation.from_rotvec([0.1, 0.1, 0.1]).as_matrix(), 1, [0.1, 0, 0]
    )
    tracked = shapefill.complete(
        transform_points(perturbation, CHAIR_SCAN), chair, pose=result.pose
    )
    np.testing.assert_allclose(tracked.pose, perturbation @ result.pose, atol=0.12)


@pytest.mark.slow
@pytest.mark.parametrize("up", [None, "z"])
def test_floor_and_outliers_are_kept_but_excluded_from_the_fit(chair, result, up):
    rng = np.random.default_rng(0)
    floor = rng.uniform(-1, 1, (3000, 3)) * [1, 1, 0.005] + [0, 0, CHAIR_TRUTH[:, 2].min()]
    outliers = np.concatenate(
        [rng.uniform(-1.5, 1.5, (30, 3)) + np.array([0, 0, 1]), [[1e4, 0, 0]]]
    )
    scan = np.concatenate([CHAIR_SCAN, floor, outliers])
    cluttered = shapefill.complete(scan, chair, up=up)
    assert cluttered.points[cluttered.observed].tobytes() == scan.tobytes()
    assert compute_chair_cd(
        np.concatenate([CHAIR_SCAN, cluttered.points[~cluttered.observed]])
    ) < 1.5 * compute_chair_cd(result.points)
    assert cluttered.uncertainty[len(scan) - 1] == pytest.approx(1e4, rel=0.01)


@pytest.mark.slow
def test_wall_is_not_taken_for_the_floor_without_up(chair):
    wall = np.random.default_rng(0).uniform(-1.3, 1.3, (6000, 3)) * [0.004, 1, 1]
    wall[:, 0] += CHAIR_TRUTH[:, 0].min() - 0.05
    result = shapefill.complete(np.concatenate([CHAIR_SCAN, wall]), chair)
    assert result.pose[2, 2] / get_scale(result.pose) > 0.95
    assert compute_chair_cd(result.points[result.inlier]) < 15


@pytest.mark.slow
def test_fields_are_preserved_and_color_is_propagated(chair):
    fields = {"red": np.full(len(CHAIR_SCAN), 200, np.uint8), "intensity": CHAIR_SCAN[:, 0] + 5}
    shape = shapefill.complete(
        Shape(CHAIR_SCAN, fields=fields), chair, pose="aligned", points=999
    ).shape
    observed = shape.fields["observed"] == 1
    assert (shape.fields["red"] == 200).all()
    np.testing.assert_array_equal(shape.fields["intensity"], (shape.points[:, 0] + 5) * observed)


@pytest.mark.slow
def test_a_mesh_is_completed_from_its_surface(chair):
    faces = CHAIR_MESH.faces[CHAIR_MESH.points[CHAIR_MESH.faces, 1].mean(axis=1) > -0.05]
    half = trimesh.Trimesh(CHAIR_MESH.points, faces)
    half.remove_unreferenced_vertices()
    result = shapefill.complete(half, chair, pose="aligned")
    np.testing.assert_array_equal(result.points[: len(half.vertices)], half.vertices)
    assert compute_chair_cd(result.points) < 10


@pytest.mark.slow
def test_a_depth_image_is_completed_in_the_cameras_frame(chair):
    to_camera = build_camera_pose(-120)
    depth = render_chair_depth(to_camera)
    scan = shapefill.from_depth(depth, INTRINSICS, depth > 0)
    assert (
        compute_nearest_distances(scan.points, transform_points(to_camera, CHAIR_TRUTH)).max() < 15
    )
    assert scan.sensor.tolist() == [0, 0, 0]
    pose = shapefill.complete(scan, chair).pose
    np.testing.assert_allclose(np.linalg.inv(to_camera) @ pose, np.eye(4), atol=0.25)


@pytest.mark.slow
@pytest.mark.parametrize(("count", "force"), [(16, True), (40, False), (49, True)])
def test_scan_below_the_spine_minimum_is_completed_without_a_prior(count, force):
    scan = CHAIR_SCAN[np.random.default_rng(0).permutation(len(CHAIR_SCAN))[:count]]
    result = shapefill.complete(scan, up="z", force=force)
    np.testing.assert_array_equal(result.points[result.observed], scan)
    assert len(result.points) > count


def sample_degenerate_scan(kind):
    rng = np.random.default_rng(0)
    ball, box = rng.normal(size=(2000, 3)), rng.uniform(-1, 1, (2000, 3))
    return {
        "sphere": ball / np.linalg.norm(ball, axis=1, keepdims=True),
        "plane": box * [1, 0.7, 0.002],
        "line": box * [1, 0, 0],
        "box of noise": box,
        "ball of noise": ball,
    }[kind]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sphere", "plane", "line", "box of noise", "ball of noise"])
def test_degenerate_scan_is_rejected_unless_forced(chair, kind):
    with pytest.raises(NoFit, match=r"prior 'chair' does not explain|shows no object"):
        shapefill.complete(sample_degenerate_scan(kind), chair, up="z")
    forced = shapefill.complete(sample_degenerate_scan(kind), chair, up="z", force=True)
    assert forced.observed.sum() == 2000 and np.isfinite(forced.points).all()


@pytest.mark.parametrize(
    ("scan", "options", "cause"),
    [
        (np.zeros((5, 2)), {}, r"\(n, 3\) array"),
        ([["a", "b", "c"]], {}, "must be numbers"),
        (np.ones((1, 3)), {}, "too few"),
        (CHAIR_SCAN.astype(float) * 1e200, {}, r"size is about \de\+199"),
        (CHAIR_SCAN.astype(float) * 1e-170, {}, r"size is about \de-171"),
        (np.ones((500, 3)), {}, "too few distinct points: 1"),
        (np.full((50, 3), np.nan), {}, "none of the scan's 50 points is finite"),
        (CHAIR_SCAN * 100, {"pose": "aligned", "force": True}, "within radius 1"),
        (CHAIR_SCAN, {"up": "w"}, "`up` must be an axis"),
        (CHAIR_SCAN, {"up": [0, 0, 0]}, "zero vector"),
        (CHAIR_SCAN, {"size": -1}, "positive length"),
        (CHAIR_SCAN, {"points": 10**9}, "1 to 1,000,000"),
        (CHAIR_SCAN, {"pose": np.diag([1, 1, -1, 1])}, "mirror"),
        (CHAIR_SCAN, {"method": "zodiac"}, "auto or nsds"),
        (CHAIR_SCAN, {"parts": [1]}, "no parts"),
        (CHAIR_SCAN, {"size": "2"}, "`size` .* not '2'"),
        (CHAIR_SCAN, {"points": 2.5}, "`points` .* not 2.5"),
        (CHAIR_SCAN, {"samples": "1"}, "`samples` .* not '1'"),
        (CHAIR_SCAN, {"seed": None}, "`seed` .* not None"),
        (CHAIR_SCAN, {"parts": 3}, "no parts"),
        (CHAIR_SCAN, {"parts": "L3"}, "`parts` .* not 'L3'"),
        (CHAIR_SCAN, {"label": "bone"}, "`label` .* not 'bone'"),
        (CHAIR_SCAN, {"method": 1}, "`method` .* not 1"),
        (CHAIR_SCAN, {"force": "no"}, "`force` .* not 'no'"),
        (CHAIR_SCAN, {"progress": True}, "`progress` .* not True"),
    ],
)
def test_invalid_input_error_names_its_cause(chair, scan, options, cause):
    with pytest.raises(InputError, match=cause):
        shapefill.complete(scan, chair, **options)
