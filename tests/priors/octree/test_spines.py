"""The shipped spine prior, on simulated sweeps of a fixed spine.

tests/data/spine.npz is seed 0 of the spine prior of version 0.1, so it is synthetic, but neither a
sample of the weights under test nor changed by retraining them.
"""

import pickle
from itertools import combinations
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import shapefill
from shapefill.completion.options import Options
from shapefill.completion.preprocessing import preprocess_scan
from shapefill.errors import InputError, NoFit
from shapefill.geometry.distances import compute_nearest_distances
from shapefill.geometry.shape import LabelMap, Shape
from shapefill.geometry.transforms import (
    build_similarity,
    sample_sphere_directions,
    transform_points,
)
from shapefill.io.files import read_shape
from shapefill.morphometry.landmarks import find_landmarks
from shapefill.morphometry.reference import extract_vertebrae
from shapefill.morphometry.vertebra import measure_vertebra
from shapefill.priors.octree.inference import registration as registration_module
from shapefill.priors.octree.inference.pose_scoring import score_pose
from shapefill.priors.octree.model import samplers, stages
from shapefill.priors.octree.spine.anatomy import is_too_smooth
from shapefill.priors.registry import create_backend
from shapefill.progress import ignore_progress
from shapefill.registration import part_search
from shapefill.simulation.ultrasound import SweepConfig, simulate_ultrasound_scan

pytestmark = pytest.mark.slow

LEVELS = [1, 2, 3, 4, 5]


@pytest.fixture(scope="module")
def prior():
    return shapefill.load_prior("lumbar-spine")


@pytest.fixture(scope="module")
def spine():
    with np.load(Path(__file__).parents[2] / "data/spine.npz") as arrays:
        points, faces = arrays["points"].astype(np.float32), arrays["faces"].astype(int)
        return Shape(points, faces, {"label": arrays["labels"]}, space="RAS")


@pytest.fixture(scope="module")
def scan(spine):
    return simulate_ultrasound_scan(spine, np.random.default_rng(0), SweepConfig()).points


@pytest.fixture(scope="module")
def scan_levels(spine, scan):
    return spine.fields["label"][KDTree(spine.points).query(scan)[1]]


@pytest.fixture(scope="module")
def result(scan, prior):
    return shapefill.complete(scan, prior)


def compare_to_truth(points, labels, truth, levels=LEVELS):
    """Return the mean distance from the truth's `levels`, and the label accuracy."""
    mask = np.isin(truth.fields["label"], levels)
    distances, nearest = KDTree(points).query(truth.points[mask])
    return distances.mean(), np.mean(labels[nearest] == truth.fields["label"][mask])


def preprocess_points(points):
    return preprocess_scan(Shape(points), Options())


def test_card_states_the_limitations(prior):
    assert sum(array.nbytes for array in prior.arrays.values()) < 9e6
    assert "not a medical device" in str(prior.card).lower()
    assert "simulated ultrasound" in str(prior.card)


def test_generated_spine_has_ras_axes_and_human_size(prior):
    (spine,) = create_backend(prior).generate_shapes(1, 0, "cpu", ignore_progress)
    heights = [spine.points[spine.fields["label"] == level, 2].mean() for level in LEVELS]
    assert np.all((np.diff(heights) < -22) & (np.diff(heights) > -45))
    assert spine.space == "RAS" and spine.part_names[3] == "L3"


def test_each_vertebra_is_watertight_with_an_open_canal(result):
    components = result.mesh.split(only_watertight=False)
    assert len(components) == 5 and set(result.labels) == set(LEVELS)
    assert all(mesh.is_watertight and 20e3 < mesh.volume < 100e3 for mesh in components)
    assert all(mesh.euler_number <= 0 for mesh in components)


def test_completion_is_accurate_and_uncertainty_is_calibrated(result, spine):
    distance, accuracy = compare_to_truth(result.points, result.labels, spine)
    assert distance < 2 and accuracy > 0.93 and result.fit > 0.95 and not result.notes
    errors, generated = compute_nearest_distances(result.points, spine.points), ~result.observed
    assert 0.75 < np.mean(errors[generated] < result.uncertainty[generated]) < 0.99
    assert result.uncertainty[generated].mean() > 1.2 * result.uncertainty[~generated].mean()


def test_samples_differ_and_are_reproducible(result, scan, prior, monkeypatch):
    monkeypatch.setattr(stages, "DEFAULT_STEP_COUNTS", (8, 2))
    two, one = (shapefill.complete(scan, prior, samples=count) for count in (2, 1))
    first, second = (sample.points for sample in two.samples)
    assert 0.3 < compute_nearest_distances(first, second).mean() < 4
    np.testing.assert_array_equal(one.points, result.points)
    np.testing.assert_array_equal(one.samples[0].points, first)


@pytest.mark.parametrize(("unit", "origin"), [(0.1, 30.0), (0.001, 4e6)])
def test_result_follows_rotation_origin_and_unit(result, scan, prior, unit, origin):
    pose = build_similarity(Rotation.from_rotvec([2, -1, 1.5]).as_matrix(), unit, origin)
    actual = shapefill.complete(transform_points(pose, scan), prior)
    points = transform_points(np.linalg.inv(pose), actual.points)
    distance, accuracy = compare_to_truth(points, actual.labels, result.shape)
    assert distance < 1.1 and accuracy > 0.97
    assert actual.uncertainty.mean() == pytest.approx(unit * result.uncertainty.mean(), rel=0.1)


def test_earlier_pose_replaces_the_search(result, scan, prior, monkeypatch):
    monkeypatch.delattr(part_search, "search_coarse_poses")
    actual = shapefill.complete(scan, prior, pose=result.pose)
    assert compare_to_truth(actual.points, actual.labels, result.shape)[0] < 1.1


def test_selection_and_completion_share_one_registration(result, scan, monkeypatch):
    modules = {"normalize_scan": registration_module}
    modules |= dict.fromkeys(["search_coarse_poses", "refine_coarse_poses"], part_search)
    spies = {name: Mock(wraps=getattr(module, name)) for name, module in modules.items()}
    for name, spy in spies.items():
        monkeypatch.setattr(modules[name], name, spy)
    np.testing.assert_array_equal(shapefill.complete(scan).points, result.points)
    assert [spy.call_count for spy in spies.values()] == [1, 1, 1]


def test_points_option_does_not_give_a_sweep_to_an_object_prior(scan):
    with pytest.raises(InputError, match="'lumbar-spine', which returns a mesh; omit `points`"):
        shapefill.complete(scan, points=2048)


def test_completion_tolerates_false_echoes_dropouts_and_outliers(spine, prior):
    config = SweepConfig(
        depth=45, width=75, dropout_count=3, drift=1, noise=1, false_echo_fraction=0.04
    )
    echoes = simulate_ultrasound_scan(spine, np.random.default_rng(1), config).points
    actual = shapefill.complete(np.vstack([echoes, [[900, 0, 0]] * 20]), prior)
    distance, accuracy = compare_to_truth(actual.points, actual.labels, spine)
    assert distance < 2.5 and accuracy > 0.9


def test_thick_echoes_in_an_oblique_label_map(scan, spine, prior):
    affine = build_similarity(Rotation.from_rotvec([0.3, 0.2, -0.4]).as_matrix(), 1.0)
    thick = np.concatenate([scan + np.array([0, depth, 0]) for depth in (-1, 0, 1)])
    voxels = np.rint(transform_points(np.linalg.inv(affine), thick)).astype(int)
    affine[:3, 3] = affine[:3, :3] @ voxels.min(axis=0)
    labels = np.zeros(np.ptp(voxels, axis=0) + 1, np.uint8)
    labels[tuple((voxels - voxels.min(axis=0)).T)] = 1
    shape = Shape(transform_points(affine, np.argwhere(labels)), image=LabelMap(labels, affine))
    actual = shapefill.complete(shape, prior)
    distance, accuracy = compare_to_truth(actual.points, actual.labels, spine)
    assert distance < 2 and accuracy > 0.93 and actual.shape.image is shape.image


def test_parts_option_determines_the_level_names(scan, scan_levels, spine, prior):
    partial = scan[np.isin(scan_levels, [3, 4])]
    actual = shapefill.complete(partial, prior, up="z", parts=[3, 4])
    distance, accuracy = compare_to_truth(actual.points, actual.labels, spine, [3, 4])
    assert distance < 2.2 and accuracy > 0.9 and "guess" not in str(actual.notes)
    scanned = [level for level, entries in actual.measurements.items() if entries["is_scanned"]]
    assert scanned == ["L3", "L4"]
    with pytest.raises(InputError, match="`parts` includes 9"):
        shapefill.complete(partial, prior, parts=[9])


def test_four_long_vertebrae_get_four_labels_and_a_note(scan, scan_levels, prior):
    sweep = scan[scan_levels > 1] * [1, 1, 1.12]
    actual = shapefill.complete(sweep, prior, up="z")
    counts = np.bincount(actual.labels[KDTree(actual.points).query(sweep)[1]])
    assert np.count_nonzero(counts > 0.04 * len(sweep)) == 4 and "guess" in actual.notes[0]


def test_sixth_level_of_a_template_does_not_raise_the_pose_cost(scan, prior):
    registration = registration_module.get_registration(preprocess_points(scan), prior)
    hypothesis = registration.hypotheses[0]
    part_indices = hypothesis.part_indices.copy()
    part_indices[hypothesis.part_indices == 4] = 5
    part_indices[np.flatnonzero(hypothesis.part_indices == 3)[::2]] = 4
    five_levels, six_levels = (
        score_pose(candidate, registration)
        for candidate in (hypothesis, hypothesis._replace(part_indices=part_indices))
    )
    assert six_levels.part_mask[5] == 0 and six_levels.cost < five_levels.cost + 0.1


def test_vertically_symmetric_sweep_requires_up(scan, prior):
    heights = scan[:, 2] - np.quantile(scan[:, 2], 0.6)
    slab = scan[(heights > 0) & (heights < 22)]
    slab = slab - [np.median(slab[:, 0]), 0, slab[:, 2].min()]
    symmetric = np.concatenate([slab, slab * [-1, 1, -1]])
    with pytest.raises(InputError, match="`up`"):
        shapefill.complete(symmetric, prior, force=True)
    assert shapefill.complete(symmetric, prior, up="-z", force=True).pose[2, 2] < -0.6


@pytest.mark.parametrize("up", ["-z", "x"])
def test_contradicted_up_raises_input_error(scan, prior, up):
    with pytest.raises(InputError, match=r"contradicts `up`.*`up=\S+,1`"):
        shapefill.complete(scan, prior, up=up)


def test_single_level_requires_up(scan, scan_levels, prior):
    with pytest.raises(InputError, match="set `up`"):
        shapefill.complete(scan[scan_levels == 3], prior, force=True)


def test_undersized_spine_gets_a_note(scan, prior):
    actual = shapefill.complete(0.65 * scan, prior, up="z", force=True)
    assert any("smaller in size" in note for note in actual.notes)


def test_only_thin_parts_are_reinforced():
    logits = np.full((4, 1, 1, 8), -9.0)
    logits[0], logits[1], logits[3] = 9, -0.3, -0.3  # a solid, its border, and a faint process
    increase = (stages.reinforce_thin_parts(logits) - logits)[:, 0, 0, 0]
    assert increase[1] < 0.01 and increase[3] > 0.3


def test_one_sided_freehand_sweep_is_registered(spine, prior):
    config = SweepConfig(width=70, lateral_offset=24, beam_tilt=-0.2, frame_spacing=3)
    sweep = simulate_ultrasound_scan(spine, np.random.default_rng(0), config)
    actual = shapefill.complete(sweep, prior)
    distance, accuracy = compare_to_truth(actual.points, actual.labels, spine)
    assert distance < 2.3 and accuracy > 0.9


def test_measurements_are_in_the_scans_unit_and_survive_pickling(scan, prior):
    actual = pickle.loads(pickle.dumps(shapefill.complete(scan / 10, prior)))
    summary = actual.summary()
    assert list(summary["measurements"]) == [f"L{level}" for level in LEVELS]
    volumes = [entries["volume"]["value"] for entries in actual.measurements.values()]
    assert sum(volumes) == pytest.approx(summary["volume"], rel=0.001)
    assert summary["length_unit"] == "cm"
    ranges = {"body_height": (1.8, 3.4), "body_width": (2.8, 5), "canal_width": (1.5, 3.2)}
    for name, (minimum, maximum) in ranges.items():
        entry = actual.measurements["L3"][name]
        low, high = entry["interval"]
        assert minimum < entry["value"] < maximum and low < entry["value"] < high < 2 * low


def test_saved_label_map_has_the_reported_measurements(result, tmp_path):
    result.save(tmp_path / "spine.nii")
    vertebrae = extract_vertebrae(read_shape(tmp_path / "spine.nii"))
    assert list(vertebrae) == list(result.measurements)
    for level, vertebra in vertebrae.items():
        assert result.measurements[level]["is_scanned"]
        for name, value in measure_vertebra(vertebra).items():
            tolerance = 0.003 if name == "volume" else 0.06
            assert result.measurements[level][name]["value"] == pytest.approx(value, rel=tolerance)


def test_landmarks_are_near_the_true_ones(result, spine):
    expected = find_landmarks(extract_vertebrae(spine))
    assert list(result.landmarks) == list(expected) and len(expected) == 5 * 2 + 4 * 3
    _, positions, radii = zip(*result.landmarks.values(), strict=True)
    errors = np.linalg.norm(np.subtract(positions, [e.position for e in expected.values()]), axis=1)
    assert np.median(errors) < 3 and np.mean(errors < radii) > 0.8 and max(radii) < 10


def test_atypical_sweep_has_a_larger_uncertainty(result, spine, prior):
    config = SweepConfig(voxel_size=1.5, slab_radii=(4, 5, 8), depth_offset=2, drift=2)
    sweep = simulate_ultrasound_scan(spine, np.random.default_rng(0), config)
    actual = shapefill.complete(sweep, prior, pose=result.pose, force=True)
    errors = compute_nearest_distances(actual.points, spine.points)
    assert np.mean(errors < actual.uncertainty) > 0.85
    assert actual.uncertainty.mean() > 1.3 * result.uncertainty.mean()


def test_each_method_gives_a_distinct_spine(result, scan, spine, prior, monkeypatch):
    monkeypatch.setattr(samplers, "PAPER_STEP_COUNT", 12)
    results = [
        shapefill.complete(scan, prior, method=method, pose=result.pose)
        for method in ("auto", "zodiac", "zodiac-clean", "tp-odiac")
    ]
    for actual in results:
        assert actual.mesh.is_watertight
        assert compare_to_truth(actual.points, actual.labels, spine)[0] < 4
    for first, second in combinations(results, 2):
        assert compute_nearest_distances(first.points, second.points).mean() > 0.5


def build_foreign_scans():
    rng = np.random.default_rng(0)
    u, v, jitter = *rng.random((2, 3000)), rng.normal(0, 0.5, (3000, 3))
    faces = np.column_stack([u, v, 0 * u]).reshape(3, -1, 3)
    corner = np.concatenate([np.roll(face, shift, axis=1) for shift, face in enumerate(faces)])
    can = np.column_stack([33 * np.cos(np.pi * u), 33 * np.sin(np.pi * u), 100 * v])
    can[:800] = (
        np.column_stack([np.cos(7 * u), np.sin(7 * u), 0 * u])[:800] * 33 * v[:800, None] ** 0.5
    )
    return {
        "sphere": 45 * sample_sphere_directions(3000),
        "plane": np.column_stack([70 * u, 160 * v, 0 * u]) + jitter,
        "noise": rng.normal(0, [10, 15, 40], (3000, 3)),
        "can": can + jitter / 2,
        "room corner": corner * [40, 30, 25] + jitter / 5,
        "room corner in meters": corner * [4, 3.3, 3] + jitter / 60,
        "building": rng.uniform(0, 9000, (3000, 3)),
    }


FOREIGN_SCANS = build_foreign_scans()


@pytest.mark.parametrize("name", FOREIGN_SCANS)
def test_foreign_scan_is_rejected(prior, name):
    with pytest.raises(NoFit, match=r"`prior='general'`.*`force=True`"):
        shapefill.complete(FOREIGN_SCANS[name], prior)


@pytest.mark.parametrize("name", FOREIGN_SCANS)
def test_foreign_scan_is_not_recognized_and_runs_no_network(prior, name, monkeypatch):
    monkeypatch.delattr(stages, "predict_coarse_shape")
    points = FOREIGN_SCANS[name] / np.sqrt(FOREIGN_SCANS[name].var(axis=0).sum())
    for radius in (0.05, 3.5, 50):
        scan = preprocess_points(radius * points)
        assert create_backend(prior).score_scan(scan, must_recognize=True) is None


def test_sparse_sweep_is_not_rejected_as_smooth(scan, prior):
    sparse = np.random.default_rng(0).permutation(scan)[:150]
    assert not is_too_smooth(sparse, 170, 0.016 / prior.metadata.calibration.limits["distance"])


def test_force_overrides_rejection(prior):
    actual = shapefill.complete(FOREIGN_SCANS["plane"], prior, force=True, up="y")
    assert len(actual.mesh.faces) and "does not explain" in actual.notes[0]


def test_too_few_points_raise_input_error(scan, prior):
    with pytest.raises(InputError, match="40 points; prior 'lumbar-spine' requires at least 50"):
        shapefill.complete(scan[:40], prior)
    with pytest.raises(InputError, match="identical"):
        shapefill.complete(np.ones((100, 3)), prior)


def test_score_is_lowest_for_a_sweep(scan, prior):
    sweep, sphere, building = (
        create_backend(prior).score_scan(preprocess_points(points), must_recognize=False)
        for points in (scan, FOREIGN_SCANS["sphere"], FOREIGN_SCANS["building"])
    )
    assert sweep < min(0.07, sphere) and building == np.inf
