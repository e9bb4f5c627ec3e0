"""Label maps land where 3D Slicer puts them, and results land on their label maps."""

import bz2
import gzip
import tracemalloc
import zlib
from dataclasses import replace

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK
import trimesh
from file_fixtures import create_oblique_affine, create_two_spheres

from shapefill.errors import InputError
from shapefill.geometry.transforms import transform_points
from shapefill.geometry.voxels import voxelize_mesh
from shapefill.io.files import read_shape, write_shape
from shapefill.io.tags import convert_to_space

LPS = np.diag([-1, -1, 1, 1]) @ create_oblique_affine()
VOXELS = np.array([[1, 2, 3], [4, 0, 6]])


@pytest.fixture(autouse=True)
def use_coarse_grid(monkeypatch):
    monkeypatch.setattr("shapefill.io.label_maps.MIN_GRID_SIZE", 64)


def create_labels():
    values = np.zeros((5, 6, 7), np.uint8)
    values[tuple(VOXELS.T)] = 3, 8
    return values


def create_nrrd_header(affine=LPS, space="left-posterior-superior"):
    return {"space": space, "space directions": affine[:3, :3].T, "space origin": affine[:3, 3]}


def save_mha(path, compressed):
    spacing = np.linalg.norm(LPS[:3, :3], axis=0)
    numbers = {"TransformMatrix": (LPS[:3, :3] / spacing).T.ravel(), "Offset": LPS[:3, 3]}
    numbers |= {"ElementSpacing": spacing, "DimSize": create_labels().shape}
    header = "".join(f"{key} = {' '.join(map(str, value))}\n" for key, value in numbers.items())
    header += f"CompressedData = {compressed}\nElementType = MET_USHORT\nElementDataFile = LOCAL\n"
    data = create_labels().astype("<u2").tobytes("F")
    path.write_bytes(header.encode() + (zlib.compress(data) if compressed else data))


def test_every_image_format_gives_the_same_ras_points(tmp_path):
    nibabel.Nifti1Image(create_labels().astype(np.float32), create_oblique_affine()).to_filename(
        tmp_path / "a.nii.gz"
    )
    meters = nibabel.Nifti1Image(
        create_labels()[..., None], np.diag([1e-3] * 3 + [1]) @ create_oblique_affine()
    )
    meters.header.set_xyzt_units("meter")
    meters.to_filename(tmp_path / "meters.nii")
    nrrd.write(str(tmp_path / "lps.nrrd"), create_labels(), create_nrrd_header())
    nrrd.write(
        str(tmp_path / "ras.nrrd"),
        create_labels(),
        create_nrrd_header(create_oblique_affine(), "RAS"),
    )
    save_mha(tmp_path / "raw.mha", False)
    save_mha(tmp_path / "packed.mha", True)
    for path in tmp_path.iterdir():
        shape = read_shape(path)
        np.testing.assert_allclose(
            shape.points, transform_points(create_oblique_affine(), VOXELS), atol=1e-4
        )
        assert (shape.fields["label"].tolist(), shape.space) == ([3, 8], "RAS")
        assert read_shape(path, [8]).fields["label"].tolist() == [8]
        with pytest.raises(InputError, match="has no label 5; its labels: 3 8"):
            read_shape(path, [5])


def test_overlapping_segments_are_identified_by_layer_and_value(tmp_path):
    layers = np.zeros((2, 5, 6, 7), np.uint8)
    layers[0, :2, 0, 0], layers[0, 4, 0, 0], layers[1, 1:4, 0, 0] = 1, 2, 1
    header = create_nrrd_header() | {"kinds": ["list", "domain", "domain", "domain"]}
    header["space directions"] = np.vstack([np.full(3, np.nan), LPS[:3, :3].T])
    for k, (name, layer, value) in enumerate([("bone", 0, 1), ("skin", 0, 2), ("probe", 1, 1)]):
        keys = {"Name": name, "Layer": layer, "LabelValue": value}
        header |= {f"Segment{k}_{key}": str(value) for key, value in keys.items()}
    path = tmp_path / "a.seg.nrrd"
    nrrd.write(str(path), layers, header)
    assert read_shape(path).image.names == {1: "bone", 2: "skin", 3: "probe"}
    assert [len(read_shape(path, requested).points) for requested in ([], [1], [2], [3])] == [
        5,
        2,
        1,
        3,
    ]


@pytest.mark.parametrize("value", [0.5, -1000, np.inf])
def test_gray_image_is_not_a_label_map(tmp_path, value):
    nibabel.Nifti1Image(np.full((3, 3, 3), value, np.float32), None).to_filename(tmp_path / "a.nii")
    with pytest.raises(InputError, match="gray values"):
        read_shape(tmp_path / "a.nii")


@pytest.mark.parametrize("suffix", [".nii.gz", ".seg.nrrd"])
def test_result_is_written_on_the_scans_grid_extended(tmp_path, suffix):
    nibabel.Nifti1Image(create_labels(), create_oblique_affine()).to_filename(
        tmp_path / "scan.nii.gz"
    )
    scan = read_shape(tmp_path / "scan.nii.gz")
    write_shape(
        replace(create_two_spheres(), image=scan.image, space="RAS"), tmp_path / f"result{suffix}"
    )
    result = read_shape(tmp_path / f"result{suffix}")

    step = np.linalg.inv(result.image.affine) @ create_oblique_affine()
    np.testing.assert_allclose(step, np.c_[np.eye(4)[:, :3], step[:, 3].round()], atol=1e-4)
    assert np.all(step[:3, 3] > -0.5)
    assert np.all(step[:3, 3] + create_labels().shape < np.add(result.image.labels.shape, 0.5))
    for label, height in ((1, 40), (2, 60)):
        part = result.points[result.fields["label"] == label]
        np.testing.assert_allclose(part.mean(axis=0), [30, -40, height], atol=0.05)
        assert len(part) * np.linalg.det(create_oblique_affine()) == pytest.approx(
            4 / 3 * np.pi * 512, rel=0.02
        )
    if suffix == ".seg.nrrd":
        assert result.image.names == create_two_spheres().part_names
        assert nrrd.read_header(str(tmp_path / "result.seg.nrrd"))["Segment0_Name"] == "L1"


@pytest.mark.parametrize(("space", "sign"), [(None, -1), ("LPS", -1), ("RAS", 1)])
def test_untagged_mesh_is_lps_in_an_image(tmp_path, space, sign):
    shape = replace(create_two_spheres(), space=space)
    write_shape(shape, tmp_path / "a.nii")
    image = nibabel.load(tmp_path / "a.nii")
    center = transform_points(image.affine, np.argwhere(image.dataobj)).mean(axis=0)
    np.testing.assert_allclose(center, [30 * sign, -40 * sign, 50], atol=0.01)
    np.testing.assert_allclose(
        convert_to_space(shape, "RAS").points.mean(axis=0), center, atol=0.01
    )


@pytest.mark.parametrize("suffix", [".ply", ".stl", ".obj"])
def test_mesh_carries_slicers_tag_only_if_its_scan_did(tmp_path, suffix):
    write_shape(replace(create_two_spheres(), space="RAS"), tmp_path / f"ras{suffix}")
    write_shape(create_two_spheres(), tmp_path / f"plain{suffix}")
    assert b"SPACE=RAS" in (tmp_path / f"ras{suffix}").read_bytes()[:80]
    assert b"SPACE" not in (tmp_path / f"plain{suffix}").read_bytes()


def test_one_surface_with_two_labels_is_partitioned():
    box = trimesh.creation.box(bounds=[[1.5, 1.5, 1.5], [5.5, 4.5, 9.5]])
    filled = voxelize_mesh(box.vertices, box.faces, 1 + (box.vertices[:, 2] > 5), (8, 8, 12))
    expected = np.zeros((8, 8, 12))
    expected[2:6, 2:5, 2:6], expected[2:6, 2:5, 6:10] = 1, 2
    np.testing.assert_array_equal(filled, expected)


def read_with_itk(path):
    """Return the RAS centers of the labeled voxels, in lexicographic order of their indices."""
    image = SimpleITK.ReadImage(path)
    indices = np.argwhere(SimpleITK.GetArrayFromImage(image).T).tolist()
    return np.array([image.TransformIndexToPhysicalPoint(i) for i in indices]) * [-1, -1, 1]


@pytest.mark.parametrize("sform_code", [0, 1, 2, 4])
@pytest.mark.parametrize("qform_code", [0, 1])
def test_nifti_sform_and_qform_are_selected_as_in_itk(tmp_path, sform_code, qform_code):
    image = nibabel.Nifti1Image(create_labels(), None)
    image.set_qform(create_oblique_affine(), qform_code)
    image.set_sform(create_oblique_affine(origin=(65, -45, 42)), sform_code)
    image.to_filename(path := tmp_path / "a.nii")
    np.testing.assert_allclose(read_shape(path).points, read_with_itk(path), atol=1e-4)


@pytest.mark.parametrize("centering", ["node", "cell", None])
def test_nrrd_axis_minima_are_applied_as_in_itk(tmp_path, centering):
    header = {"spacings": [1, 2, 3], "axis mins": [10, 20, 30]}
    header |= {"centerings": [centering] * 3} if centering else {}
    nrrd.write(str(path := tmp_path / "a.nrrd"), create_labels(), header)
    np.testing.assert_allclose(read_shape(path).points, read_with_itk(path))


@pytest.mark.parametrize("suffix", [".nii.gz", ".seg.nrrd"])
def test_itk_finds_a_result_on_its_scan(tmp_path, suffix):
    nrrd.write(str(tmp_path / "scan.nrrd"), create_labels(), create_nrrd_header())
    write_shape(read_shape(tmp_path / "scan.nrrd"), path := tmp_path / f"result{suffix}")
    np.testing.assert_allclose(
        read_with_itk(path), read_with_itk(tmp_path / "scan.nrrd"), atol=1e-4
    )


def test_nrrd_units_are_applied_and_kept_in_a_result(tmp_path):
    header = create_nrrd_header() | {"space units": ["cm"] * 3}
    nrrd.write(str(scan := tmp_path / "scan.nrrd"), create_labels(), header)
    np.testing.assert_allclose(read_shape(scan).points, 10 * read_with_itk(scan))
    write_shape(read_shape(scan), result := tmp_path / "result.nrrd")
    np.testing.assert_allclose(read_with_itk(result), read_with_itk(scan))
    np.testing.assert_allclose(read_shape(result).points, read_shape(scan).points)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
def test_rescaled_or_nan_padded_mask_is_a_label_map(tmp_path, dtype):
    values = np.where(create_labels(), create_labels(), np.nan).astype(np.float32)
    nibabel.Nifti1Image(values, np.eye(4), dtype=dtype).to_filename(tmp_path / "a.nii")
    assert read_shape(tmp_path / "a.nii").fields["label"].tolist() == [3, 8]


def test_nifti_with_a_wrong_gzip_checksum_is_rejected(tmp_path):
    image = nibabel.Nifti1Image(np.zeros((64, 64, 64), np.uint8), np.eye(4))
    content = bytearray(gzip.compress(image.to_bytes(), 0))
    content[1000] = 1
    (tmp_path / "a.nii.gz").write_bytes(content)
    with pytest.raises(InputError, match="CRC check failed"):
        read_shape(tmp_path / "a.nii.gz")


def test_probability_map_is_rejected_but_an_atlas_is_not(tmp_path):
    values = np.arange(216, dtype=np.uint8).reshape(6, 6, 6)
    nrrd.write(str(tmp_path / "atlas.nrrd"), values.repeat(3, axis=2))
    assert read_shape(tmp_path / "atlas.nrrd").fields["label"].max() == 215
    nrrd.write(str(tmp_path / "probability.nrrd"), values)
    with pytest.raises(InputError, match="threshold it"):
        read_shape(tmp_path / "probability.nrrd")


@pytest.mark.parametrize(
    ("encoding", "compress"), [("gzip", gzip.compress), ("bzip2", bz2.compress)]
)
def test_nrrd_never_expands_beyond_its_header(tmp_path, encoding, compress):
    header = f"NRRD0004\ntype: uint8\ndimension: 3\nsizes: 4 4 4\nencoding: {encoding}\n\n".encode()
    (path := tmp_path / "a.nrrd").write_bytes(header + compress(b"\1" * 64))
    assert len(read_shape(path).points) == 64
    path.write_bytes(header + compress(bytes(2**23), 1))
    tracemalloc.start()
    with pytest.raises(InputError, match="expand beyond the 64 bytes"):
        read_shape(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**21


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_uncertainty_volume_has_the_grid_of_the_labels(tmp_path, suffix):
    spheres = create_two_spheres()
    spheres.fields["uncertainty"] = 1.25 * spheres.fields["label"]
    write_shape(spheres, tmp_path / f"a{suffix}")
    write_shape(replace(spheres, voxel_field="uncertainty"), tmp_path / f"b{suffix}")
    labels, uncertainty = (SimpleITK.ReadImage(tmp_path / f"{name}{suffix}") for name in "ab")
    assert uncertainty.IsSameImageGeometryAs(labels)
    expected = 1.25 * SimpleITK.GetArrayFromImage(labels)
    np.testing.assert_array_equal(SimpleITK.GetArrayFromImage(uncertainty), expected)
