"""The report view of a scene."""

import numpy as np

from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import (
    build_basis,
    build_similarity,
    build_z_rotation,
    compute_unit_frame,
    transform_points,
)
from shapefill.report.view import (
    ReportView,
    build_clutter_layer,
    build_completion_layer,
    build_scan_layer,
    compute_max_uncertainty,
    crop_to_percentiles,
    subsample,
)
from shapefill.scene.result import Scene

VIEW_AZIMUTH, VIEW_ELEVATION = np.radians([20, 30])  # from the sensor, and from the floor


def build_scene_view(scene: Scene) -> ReportView:
    """Return the view of all the objects of `scene`, over the rest of its frame."""
    frame_points, mesh = scene.frame.shape.points, merge_meshes(scene)
    upright = build_similarity(build_basis(scene.floor.normal))
    framed_points = mesh.points if scene.objects else crop_to_percentiles(subsample(frame_points))
    to_view = compute_unit_frame(transform_points(upright, framed_points)) @ upright
    max_uncertainty = compute_max_uncertainty(mesh)
    layer = build_completion_layer(mesh, to_view, max_uncertainty, has_parts=True)
    layer.colors["uncertainty"] = layer.colors.pop("uncertainty")  # labels become the default
    is_object = scene.labels > 0
    statistics = {
        "Prior": ", ".join({result.prior for result in scene.objects.values()}) or "none",
        "Objects": str(len(scene.objects)),
        "Clusters left out": str(len(scene.left_out)),
        "Frame points": f"{len(frame_points):,}",
        "Seconds": f"{scene.seconds:.2f}",
    }
    return ReportView(
        build_scan_layer(frame_points[is_object], to_view, is_over_mesh=True),
        build_clutter_layer(frame_points[~is_object], to_view),
        [layer],
        max_uncertainty,
        select_view_direction(scene, to_view),
        statistics,
        list_notes(scene),
        {label: f"object-{label}" for label in scene.objects},
        pose=None,
    )


def merge_meshes(scene: Scene) -> Shape:
    """Return the objects as one mesh, whose `label` field holds their labels."""
    meshes = list(scene.meshes.values())
    counts = np.array([len(mesh.points) for mesh in meshes], int)
    faces = [
        mesh.faces + start for mesh, start in zip(meshes, counts.cumsum() - counts, strict=True)
    ]
    fields = {
        name: np.concatenate([[], *(mesh.fields[name] for mesh in meshes)])
        for name in ("observed", "uncertainty")
    }
    return Shape(
        np.concatenate([np.empty((0, 3)), *(mesh.points for mesh in meshes)]),
        np.concatenate([np.empty((0, 3), int), *faces]),
        fields | {"label": np.repeat(list(scene.objects), counts)},
    )


def select_view_direction(scene: Scene, to_view: Array) -> Array:
    sensor = scene.viewpoint.sensor
    x, y, _ = (1, 0, 0) if sensor is None else transform_points(to_view, sensor[None])[0]
    rotation = build_z_rotation(np.array(np.arctan2(y, x) + VIEW_AZIMUTH))
    return rotation @ [np.cos(VIEW_ELEVATION), 0, np.sin(VIEW_ELEVATION)]


def list_notes(scene: Scene) -> list[str]:
    notes = [f"object-{n}: {note}" for n, result in scene.objects.items() for note in result.notes]
    for cluster in scene.left_out:
        name = f"Label {cluster.label}" if cluster.label else f"{cluster.point_count:,} points"
        notes.append(f"{name} left out: {cluster.reason}")
    return scene.notes + notes
