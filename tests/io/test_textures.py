"""Textures are read into one atlas, baked into vertex colors, and written to GLB."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh
from PIL import Image

from shapefill.geometry.shape import Shape, Texture
from shapefill.io.colors import create_color_fields, extract_colors
from shapefill.io.files import read_shape, select_points, write_shape
from shapefill.io.inputs import convert_to_shape
from shapefill.io.textures import pack_textures

RNG = np.random.default_rng(0)
IMAGES = [RNG.integers(0, 256, (height, 4, 3), np.uint8) for height in (4, 8, 2)]


def sample_texture(texture):
    """Return the (m, 3, 3) colors at the corners of the faces."""
    uv = texture.uv.reshape(-1, 2) % 1 * texture.image.shape[1::-1]
    return texture.image[::-1][uv[:, 1].astype(int), uv[:, 0].astype(int)].reshape(-1, 3, 3)


def create_textured_box(index):
    """Return a box with a seam along every edge, and the colors at its corners."""
    box = trimesh.creation.box().apply_translation([3 * index, 0, 0])
    box.unmerge_vertices()
    uv = (np.random.default_rng(index).integers(0, 8, (36, 2)) + 0.5) / 8
    box.visual = trimesh.visual.TextureVisuals(uv, image=Image.fromarray(IMAGES[index]))
    box.visual.material.name = f"material{index}"
    return box, sample_texture(Texture(IMAGES[index], uv[box.faces]))


def is_closed(shape):
    return trimesh.Trimesh(shape.points, shape.faces, process=False).is_watertight


@pytest.mark.parametrize("source", ["a.glb", "a.obj", "scene"])
def test_several_materials_become_one_atlas(tmp_path, source):
    boxes, colors = zip(*map(create_textured_box, range(3)), strict=True)
    scan = trimesh.Scene(list(boxes))
    if source != "scene":
        scan.export(scan := tmp_path / source)
    shape = convert_to_shape(scan)
    np.testing.assert_array_equal(sample_texture(shape.texture), np.concatenate(colors))
    assert is_closed(shape)
    baked = extract_colors(shape)[shape.faces]
    assert np.all(baked == np.concatenate(colors), axis=2).sum() >= len(shape.points)


def test_repeating_texture_is_tiled():
    uv = (RNG.integers(-12, 12, (20, 3, 2)) + 0.5) / 8
    textures = [Texture(image, uv) for image in IMAGES]
    atlas = pack_textures(textures)
    assert 0 <= atlas.uv.min() < atlas.uv.max() <= 1
    expected = np.concatenate([sample_texture(texture) for texture in textures])
    np.testing.assert_array_equal(sample_texture(atlas), expected)


def test_glb_keeps_the_texture_and_the_fields_of_a_closed_mesh(tmp_path):
    box, colors = create_textured_box(1)
    shape = convert_to_shape(box)
    fields = {"observed": np.arange(8) % 2, "uncertainty": np.arange(8) / 8}
    write_shape(replace(shape, fields=shape.fields | fields), tmp_path / "a.glb")
    restored = read_shape(tmp_path / "a.glb")
    assert is_closed(restored)
    np.testing.assert_array_equal(sample_texture(restored.texture), colors)
    for name, column in fields.items():
        np.testing.assert_array_equal(restored.fields[name][restored.faces], column[shape.faces])
    mesh = trimesh.load_mesh(tmp_path / "a.glb", process=False)
    texture = Texture(np.asarray(mesh.visual.material.baseColorTexture), mesh.visual.uv[mesh.faces])
    np.testing.assert_array_equal(sample_texture(texture), colors)


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".glb", ".stl", ".vtp", ".npz"])
def test_closed_mesh_keeps_its_vertex_colors(tmp_path, suffix):
    box, colors = trimesh.creation.box(), RNG.integers(0, 256, (8, 3), np.uint8)
    write_shape(
        Shape(box.vertices, box.faces, create_color_fields(colors)), tmp_path / f"a{suffix}"
    )
    restored = read_shape(tmp_path / f"a{suffix}")
    assert is_closed(restored)
    if suffix != ".stl":
        np.testing.assert_array_equal(extract_colors(restored), colors)


def test_dropped_faces_leave_the_texture():
    box, colors = create_textured_box(0)
    shape = convert_to_shape(box)
    selected = select_points(shape, np.arange(8) > 0)
    np.testing.assert_array_equal(sample_texture(selected.texture), colors[shape.faces.all(axis=1)])


def test_obj_without_its_image_takes_the_diffuse_color(tmp_path):
    (tmp_path / "a b.mtl").write_text("newmtl m\nKd 0.8 0.4 0.2\nmap_Kd -s 1 1 1 missing.png\n")
    vertices = "v 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0.5 0.5\n"
    (tmp_path / "a.obj").write_text(f"mtllib a b.mtl\n{vertices}usemtl m\nf 1/1 2/1 3/1\n")
    shape = read_shape(tmp_path / "a.obj")
    assert (shape.texture, extract_colors(shape).tolist()) == (None, [[204, 102, 51]] * 3)


@pytest.mark.parametrize("layout", ["texcoord", "texture_u"])
def test_ply_takes_its_colors_from_its_texture_file(tmp_path, layout):
    Image.fromarray(IMAGES[0]).save(tmp_path / "my image.png")
    uv = np.array([[0.1, 0.1], [0.9, 0.1], [0.9, 0.9], [0.1, 0.9]])
    lines = ["ply", "format ascii 1.0", "comment TextureFile my image.png", "element vertex 4"]
    names = ["x", "y", "z"] + ["texture_u", "texture_v"] * (layout == "texture_u")
    lines += [f"property float {name}" for name in names]
    lines += ["element face 1", "property list uchar int vertex_indices"]
    lines += ["property list uchar float texcoord"] * (layout == "texcoord") + ["end_header"]
    lines += [" ".join(map(str, [u, v, 0, u, v][: len(names)])) for u, v in uv]
    lines += ["4 0 1 2 3" + f" 8 {' '.join(map(str, uv.flat))}" * (layout == "texcoord")]
    (tmp_path / "a.ply").write_text("\n".join(lines))
    shape = read_shape(tmp_path / "a.ply")
    expected = IMAGES[0][[3, 3, 0, 0], [0, 3, 3, 0]]
    np.testing.assert_array_equal(extract_colors(shape), expected)
    np.testing.assert_array_equal(sample_texture(shape.texture), expected[shape.faces])


def test_obj_map_options_scale_and_offset_the_texture(tmp_path):
    Image.fromarray(IMAGES[0]).save(tmp_path / "a.png")
    (tmp_path / "a.mtl").write_text("newmtl m\nmap_Kd -s 0.5 0.5 1 -o 0.5 a.png\n")
    rows = "v 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0.1 0.1\nvt 0.9 0.1\nvt 0.1 0.9\n"
    (tmp_path / "a.obj").write_text(f"mtllib a.mtl\n{rows}usemtl m\nf 1/1 2/2 3/3\n")
    colors = extract_colors(read_shape(tmp_path / "a.obj"))
    np.testing.assert_array_equal(colors, IMAGES[0][[3, 3, 2], [2, 3, 2]])


def test_glb_keeps_the_other_maps_of_several_materials(tmp_path):
    (first, colors), (second, _) = map(create_textured_box, range(2))
    images = dict.fromkeys(("baseColorTexture", "normalTexture"), Image.fromarray(IMAGES[0]))
    images["metallicRoughnessTexture"] = images["emissiveTexture"] = Image.fromarray(~IMAGES[0])
    first.visual.material = trimesh.visual.material.PBRMaterial(
        **images, metallicFactor=0.0, emissiveFactor=[1, 1, 1]
    )
    trimesh.Scene([first, second]).export(tmp_path / "a.glb")
    write_shape(read_shape(tmp_path / "a.glb"), tmp_path / "b.glb")
    mesh = trimesh.load_mesh(tmp_path / "b.glb", process=False)
    material, uv = mesh.visual.material, mesh.visual.uv[mesh.faces]
    normals, emissions, roughnesses = (
        sample_texture(Texture(np.asarray(getattr(material, f"{name}Texture")), uv))
        for name in ("normal", "emissive", "metallicRoughness")
    )
    np.testing.assert_array_equal(normals[:12], colors)
    np.testing.assert_array_equal(emissions[:12], ~colors)
    np.testing.assert_array_equal(roughnesses[:12], ~colors * [1, 1, 0])
    assert (normals[12:] == (128, 128, 255)).all() and not emissions[12:].any()
