"""Accuracy and fidelity on partial meshes, and the manual's comparison with Poisson reconstruction.

python benchmarks objects.mesh_scans SUITE OUTPUT_DIRECTORY [--picture]

SUITE holds scans/NAME.ply and closed truth/NAME.ply. The picture needs PyMeshLab, which is GPL and
so no dependency: install it separately.
"""

from pathlib import Path

import cyclopts
import igl
import numpy as np
import trimesh
from common.figures import OUTPUT_DIRECTORY, PANEL_SIZE, save_grid
from common.overlap import compute_iou

import shapefill
from shapefill.geometry.arrays import Array
from shapefill.geometry.transforms import build_similarity, compute_unit_frame, transform_points
from shapefill.report.figure import build_view_rotation, render_layers
from shapefill.report.view import Layer

OBJECT_TOLERANCE = 0.002  # of the diagonal; scanned vertices that are farther away are floor
PICTURE_NAMES = ("power_drill", "bleach_cleanser", "pitcher_base", "pear")


def compute_distances(points: Array, mesh: trimesh.Trimesh) -> Array:
    return np.sqrt(igl.point_mesh_squared_distance(points, mesh.vertices, mesh.faces)[0])


def count_intersecting_faces(mesh: trimesh.Trimesh) -> int:
    """Count with libigl's exact predicates, which share no code with the package's own test."""
    from igl.predicates import find_self_intersections

    return len(np.unique(find_self_intersections(np.array(mesh.vertices), np.array(mesh.faces))[1]))


def reconstruct_poisson(scan: trimesh.Trimesh, is_object: Array) -> trimesh.Trimesh:
    """Return the screened Poisson reconstruction of the vertices that are `is_object`."""
    import pymeshlab

    meshes = pymeshlab.MeshSet()
    faces = scan.faces[is_object[scan.faces].all(axis=1)]
    meshes.add_mesh(pymeshlab.Mesh(scan.vertices, faces))
    meshes.meshing_remove_unreferenced_vertices()
    meshes.generate_surface_reconstruction_screened_poisson(depth=7, preclean=True, threads=1)
    mesh = meshes.current_mesh()
    return trimesh.Trimesh(mesh.vertex_matrix(), mesh.face_matrix())


def render_row(meshes: list[trimesh.Trimesh], is_observed: Array) -> list[Array]:
    """Render the scan, Poisson's result, the completion and the truth, from the scan's side."""
    completion, truth = meshes[2:]
    normal = completion.vertex_normals[is_observed].mean(axis=0)
    azimuth = np.arctan2(normal[1], normal[0]) + np.radians(105)
    direction = np.array([np.cos(azimuth), np.sin(azimuth), 0.4]) / np.hypot(1, 0.4)
    view = build_similarity(build_view_rotation(direction), 0.85)
    frame = compute_unit_frame(truth.vertices)
    colors = [np.full(mesh.vertices.shape, 0.8) for mesh in meshes]
    colors[0][:] = 0.5, 0.66, 0.85
    colors[2][:] = np.where(is_observed[:, None], colors[0][0], (0.95, 0.76, 0.5))
    layers = [
        Layer(transform_points(frame, mesh.vertices), mesh.faces, {"color": color}, 0)
        for mesh, color in zip(meshes, colors, strict=True)
    ]
    return [render_layers([layer], view, PANEL_SIZE) for layer in layers]


def main(
    suite: Path,
    output_directory: Path,
    *,
    prior: str | None = None,
    up: str | None = None,
    picture: bool = False,
) -> None:
    """Complete each scan of `suite`, save its mesh and print a table."""
    output_directory.mkdir(parents=True, exist_ok=True)
    print("| Scan | Prior | IoU | Closed | 95% distance, % of diagonal | Intersecting faces |")
    print("|---" * 6 + "|")
    ious, rows = [], []
    for path in sorted((suite / "scans").glob("*.ply")):
        scan = trimesh.load_mesh(path, process=False)
        truth = trimesh.load_mesh(suite / "truth" / path.name)
        result = shapefill.complete(path, prior, up=up)
        result.save(output_directory / path.name, overwrite=True, mesh=True)
        saved = trimesh.load_mesh(output_directory / path.name)
        is_object = compute_distances(scan.vertices, truth) < OBJECT_TOLERANCE * truth.scale
        distance = np.percentile(compute_distances(scan.vertices[is_object], saved), 95)
        ious.append(compute_iou(saved, truth))
        cells = f"{ious[-1]:.2f} | {saved.is_volume} | {100 * distance / truth.scale:.3f}"
        print(
            f"| {path.stem} | {result.prior} | {cells} | {count_intersecting_faces(saved)} |",
            flush=True,
        )
        if picture and path.stem in PICTURE_NAMES:
            meshes = [scan, reconstruct_poisson(scan, is_object), result.mesh, truth]
            rows.append(render_row(meshes, result.mesh_shape.fields["observed"] > 0))
    print(f"| mean | | {np.mean(ious):.3f} | | | |")
    if picture:
        save_grid(rows, OUTPUT_DIRECTORY / "meshes.jpg")


if __name__ == "__main__":
    cyclopts.run(main)
