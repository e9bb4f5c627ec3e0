"""The report view of a scene."""

import numpy as np

from shapefill.geometry import transforms
from shapefill.geometry.shape import Shape
from shapefill.io.textures import merge_scene
from shapefill.report import view
from shapefill.scene.result import Scene

VIEW_AZIMUTH, VIEW_ELEVATION = np.radians([20, 30])  # from the sensor, and from the floor


def build_scene_view(scene: Scene) -> view.ReportView:
    """Return the view of all the objects of `scene`, over the rest of its frame."""
    frame_points, mesh = scene.frame.shape.points, merge_meshes(scene)
    framed_points = mesh.points if scene.objects else view.crop_to_percentiles(frame_points)
    upright = transforms.build_similarity(transforms.build_basis(scene.floor.normal))
    to_view = view.compute_view_frame(framed_points, upright)
    max_uncertainty = view.compute_max_uncertainty(mesh)
    layer = view.build_completion_layer(mesh, to_view, max_uncertainty, has_parts=True)
    layer.colors["uncertainty"] = layer.colors.pop("uncertainty")  # labels become the default
    is_object = scene.labels > 0
    statistics = {
        "Prior": ", ".join({result.prior for result in scene.objects.values()}) or "none",
        "Objects": str(len(scene.objects)),
        "Clusters left out": str(len(scene.left_out)),
        "Frame points": f"{len(frame_points):,}",
        "Seconds": f"{scene.seconds:.2f}",
    }
    sensor = scene.viewpoint.sensor
    x, y, _ = (1, 0, 0) if sensor is None else transforms.transform_points(to_view, sensor[None])[0]
    rotation = transforms.build_z_rotation(np.array(np.arctan2(y, x) + VIEW_AZIMUTH))
    notes = [f"object-{n}: {note}" for n, result in scene.objects.items() for note in result.notes]
    for cluster in scene.left_out:
        name = f"Label {cluster.label}" if cluster.label else f"{cluster.point_count:,} points"
        notes.append(f"{name} left out: {cluster.reason}")
    return view.ReportView(
        view.build_scan_layer(frame_points[is_object], to_view, is_over_mesh=True),
        view.build_clutter_layer(frame_points[~is_object], to_view),
        [layer],
        max_uncertainty,
        rotation @ [np.cos(VIEW_ELEVATION), 0, np.sin(VIEW_ELEVATION)],
        statistics,
        scene.notes + notes,
        {label: f"object-{label}" for label in scene.objects},
        pose=None,
    )


def merge_meshes(scene: Scene) -> Shape:
    """Return the objects as one mesh, whose `label` field holds their labels."""
    no_fields = dict.fromkeys(("observed", "uncertainty", "label"), np.empty(0))
    parts = [Shape(np.empty((0, 3)), np.empty((0, 3), int), no_fields)]  # a scene may be empty
    for label, mesh in zip(scene.objects, scene.meshes.values(), strict=True):
        fields = mesh.fields | {"label": np.full(len(mesh.points), label)}
        parts.append(Shape(mesh.points, mesh.faces, fields))
    return merge_scene(parts)
