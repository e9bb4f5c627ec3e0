import logging

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from training_shapes import build_chair, write_chairs, write_organs

from shapefill.errors import InputError
from shapefill.geometry.transforms import build_z_rotation, get_scale, transform_points
from shapefill.models.training_spec import TrainingSpec
from shapefill.priors.registry import KINDS, get_spec
from shapefill.training.alignment import resolve_flips
from shapefill.training.config import TrainingConfig
from shapefill.training.preparation import prepare_dataset
from shapefill.training.rotation_search import RotationPrior
from shapefill.training.sources import list_training_files
from shapefill.training.trainer import Trainer

Y_UP = Rotation.from_euler("x", -90, degrees=True).as_matrix()
X_UP = Rotation.from_euler("y", 90, degrees=True).as_matrix()
UPRIGHT_SPEC = TrainingSpec(
    function="",
    shape_types=("mesh",),
    default_for=(),
    size_settings=(),
    default_start=None,
    alignment="up",
    point_count=1024,
)


@pytest.fixture(autouse=True)
def capture_info_records(caplog):
    caplog.set_level(logging.INFO, "shapefill")


def repeat_rotation(count, rotation=None):
    return np.tile(np.eye(3) if rotation is None else rotation, (count, 1, 1))


def prepare_directory(directory, **options):
    specs = {kind: get_spec(kind).training for kind in KINDS} | {"upright": UPRIGHT_SPEC}
    files = list_training_files(directory)
    return prepare_dataset(directory, files, TrainingConfig(**options), specs, Trainer(1e6))


def compute_max_angle(rotations):
    """Return the largest angle to the first rotation, in degrees."""
    return np.degrees(Rotation.from_matrix(rotations @ rotations[0].T).magnitude()).max()


def write_mesh_pack(path, meshes, **overrides):
    vertices = np.concatenate([np.round(1000 * mesh.vertices) for mesh in meshes]).T
    first, second, third = np.concatenate([mesh.faces for mesh in meshes]).T
    arrays = {
        "vertex_deltas": np.diff(vertices, prepend=0).astype(np.int16),
        "face_deltas": np.int16([np.diff(first, prepend=0), second - first, third - first]),
        "vertex_offsets": np.cumsum([0, *(len(mesh.vertices) for mesh in meshes)]),
        "face_offsets": np.cumsum([0, *(len(mesh.faces) for mesh in meshes)]),
        "weights": 1 + np.arange(len(meshes), dtype=np.float32),
        "may_topple": np.arange(len(meshes)) == 0,
    }
    np.savez_compressed(path, **arrays | overrides)


@pytest.mark.slow
def test_open_meshes_in_any_heading_up_axis_size_and_origin_are_aligned(tmp_path):
    rng = np.random.default_rng(1)
    rotations = np.array([np.eye(3), Y_UP, Y_UP, X_UP] * 2) @ build_z_rotation(rng.uniform(0, 7, 8))
    scales, translations = 10 ** rng.uniform(-1, 3, 8), rng.normal(0, 50, (8, 3))
    write_chairs(tmp_path, rotations, scales, translations, ("ply", "obj", "stl", "glb"))
    dataset = prepare_directory(tmp_path, kind="points")
    residuals = dataset.rotations @ rotations
    assert compute_max_angle(residuals) < 3
    assert np.abs(residuals[0]) == pytest.approx(np.eye(3), abs=0.04)
    assert residuals[:, 2, 2] == pytest.approx(1)
    assert dataset.describe_up_axes() == "y in 4, z in 2, x in 2"
    assert dataset.compute_size_range() is None
    assert dataset.compute_shared_frame() is None


@pytest.mark.slow
@pytest.mark.parametrize(
    "rotation", [np.eye(3), Y_UP, Y_UP @ build_z_rotation(np.array(np.pi / 2))]
)
def test_files_that_share_a_frame_are_exactly_upright_and_keep_their_size(tmp_path, rotation):
    write_chairs(tmp_path, repeat_rotation(6, rotation), scales=1000)
    dataset = prepare_directory(tmp_path, kind="points")
    assert np.abs(dataset.rotations @ rotation) == pytest.approx(repeat_rotation(6), abs=1e-9)
    assert (dataset.rotations @ rotation)[:, 2, 2] == pytest.approx(1)
    min_size, max_size = dataset.compute_size_range()
    assert 800 < min_size < max_size < 1150
    frame = np.array(dataset.compute_shared_frame())
    assert frame[:3, :3] / get_scale(frame) == pytest.approx(dataset.rotations[0].T, abs=1e-9)
    assert frame[:3, 3] == pytest.approx(rotation @ [240, 0, 490], abs=60)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["points", "upright"])
def test_given_up_axis_overrides_the_estimate(tmp_path, kind):
    dataset = prepare_directory(write_chairs(tmp_path, repeat_rotation(5)), kind=kind, up="-x")
    assert dataset.describe_up_axes() == "-x in 5"
    assert not any(source.may_topple for source in dataset.sources)


@pytest.mark.parametrize(("rotation", "expected"), [(np.eye(3), "z in 5"), (Y_UP, "y in 5")])
def test_up_alignment_estimates_the_shared_axis_and_allows_toppling(tmp_path, rotation, expected):
    write_chairs(tmp_path, rotation @ build_z_rotation(np.arange(5.0)))
    dataset = prepare_directory(tmp_path, kind="upright")
    assert dataset.describe_up_axes() == expected
    assert compute_max_angle(dataset.rotations) == 0
    assert all(source.may_topple for source in dataset.sources)


def test_reversed_cluster_is_flipped():
    rng = np.random.default_rng(0)
    clouds = [build_chair(rng).sample(1000, seed=index) for index in range(9)]
    rotations = build_z_rotation(np.pi * (np.arange(9) < 4))
    prior = RotationPrior(rotations, has_exact_axes=True)
    assert resolve_flips(clouds, rotations, prior) == pytest.approx(repeat_rotation(9), abs=1e-9)


@pytest.mark.slow
def test_label_maps_are_aligned_rigidly_for_an_octree_prior(tmp_path, caplog):
    rotations = Rotation.from_rotvec(np.random.default_rng(0).normal(0, 0.15, (6, 3))).as_matrix()
    dataset = prepare_directory(write_organs(tmp_path, rotations))
    assert caplog.messages == ["chose `kind='octree'`, the default for label maps"]
    assert compute_max_angle(rotations) > 20
    assert compute_max_angle(dataset.rotations @ rotations) < 10
    assert get_scale(dataset.compute_poses()) == pytest.approx(1)
    assert dataset.compute_size_range() == pytest.approx([39, 42], abs=3)
    for source, pose in zip(dataset.sources, dataset.compute_poses(), strict=True):
        image = source.solid.image
        voxels = transform_points(pose @ image.affine, np.argwhere(image.labels))
        assert voxels.min(axis=0) == pytest.approx(-voxels.max(axis=0), abs=1.5)


def test_unusable_files_are_skipped_and_named(tmp_path, caplog):
    write_chairs(tmp_path, repeat_rotation(5))
    (tmp_path / "empty.ply").touch()
    (tmp_path / "drawing.step").write_text("ISO-10303-21;")
    np.save(tmp_path / "line.npy", np.outer(np.arange(200.0), [1, 2, 3]))
    np.save(tmp_path / "three.npy", np.eye(3))
    assert len(prepare_directory(tmp_path, pose="aligned", kind="points").sources) == 5
    assert sorted(message.replace(f"{tmp_path}/", "") for message in caplog.messages) == [
        "skipped empty.ply: the file is empty",
        "skipped line.npy: has no surface, only a point or a line",
        "skipped three.npy: has 3 points, and a complete shape needs 100",
        "skipped, as not in a readable format: drawing.step",
    ]


def test_subdirectories_are_read_only_when_the_directory_has_no_shapes(tmp_path):
    write_chairs(tmp_path / "a" / "models", repeat_rotation(2))
    write_chairs(tmp_path / ".hidden", repeat_rotation(1))
    assert len(list_training_files(tmp_path)) == 2
    write_chairs(tmp_path, repeat_rotation(1))
    assert list_training_files(tmp_path) == [tmp_path / "00.ply"]


def test_kind_that_requires_solids_skips_clouds(tmp_path, caplog):
    np.save(tmp_path / "many.npy", np.random.default_rng(0).random((8, 200, 3)))
    with pytest.raises(InputError, match="has 0 usable shapes; training requires at least 5"):
        prepare_directory(tmp_path, kind="octree")
    assert caplog.messages == [f"skipped {tmp_path / 'many.npy'}: `kind='octree'` takes no cloud"]


def test_multi_shape_files_have_equal_weight_and_normalized_shapes_have_no_size(tmp_path):
    rng = np.random.default_rng(0)
    for name, count in (("a", 2), ("b", 6)):
        np.save(tmp_path / f"{name}.npy", rng.random((count, 500, 3)))
    dataset = prepare_directory(tmp_path, pose="aligned")
    assert dataset.compute_weights() == pytest.approx([2] * 2 + [2 / 3] * 6)
    assert dataset.compute_size_range() is None


def test_short_run_reports_omitted_shapes(tmp_path, caplog):
    np.save(tmp_path / "many.npy", np.random.default_rng(0).random((150, 100, 3)))
    assert len(prepare_directory(tmp_path, pose="aligned", minutes=0.1).sources) == 120
    assert caplog.messages[0].startswith("30 shapes, chosen at random, are omitted")


def test_mesh_pack_gives_upright_meshes_with_weights(tmp_path):
    meshes = [build_chair(np.random.default_rng(seed)) for seed in range(5)]
    write_mesh_pack(tmp_path / "pack.npz", meshes)
    dataset = prepare_directory(tmp_path, kind="upright")
    for source, mesh in zip(dataset.sources, meshes, strict=True):
        assert np.array_equal(source.solid.points, np.round(1000 * mesh.vertices))
        assert np.array_equal(source.solid.faces, mesh.faces)
    assert np.array_equal(dataset.rotations, repeat_rotation(5))
    assert dataset.compute_weights().tolist() == [1, 2, 3, 4, 5]
    assert [source.may_topple for source in dataset.sources] == [True] + 4 * [False]


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"weights": [1.0, -1.0]}, "'weights' must be positive"),
        ({"weights": [1.0]}, "damaged"),
        ({"face_offsets": [0, 5, 3]}, "'face_offsets' must increase"),
        ({"vertex_offsets": [0, 3, 96]}, "vertex"),
    ],
)
def test_invalid_mesh_pack_is_skipped_with_the_cause(tmp_path, caplog, overrides, cause):
    write_mesh_pack(tmp_path / "pack.npz", 2 * [build_chair(np.random.default_rng(0))], **overrides)
    with pytest.raises(InputError, match="has 0 usable shapes"):
        prepare_directory(tmp_path, kind="upright")
    assert cause in caplog.messages[0].partition("pack.npz: ")[2]
