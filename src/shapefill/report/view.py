"""The contents of a report: geometry that is upright, within radius 1, subsampled and colored."""

from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree

from shapefill.completion.result import Result
from shapefill.geometry import transforms
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.sampling import sample_indices
from shapefill.geometry.shape import Shape, Texture
from shapefill.geometry.transforms import compute_unit_frame, transform_points
from shapefill.io.colors import extract_colors
from shapefill.io.textures import merge_scene
from shapefill.report.tables import format_measurements, format_statistics
from shapefill.scene.result import Scene

MAX_LAYER_POINTS = 60_000
VIEW_AZIMUTH, VIEW_ELEVATION = np.radians([20, 30])  # from a scene's sensor, and from its floor
MEASUREMENTS_CAPTION = (
    "Predicted measurements, with 90% intervals from simulated sweeps; on a real one, too narrow"
)
MAX_CLUTTER_DISTANCE = 1.7  # from the view's center, in radii of the completion
UNKNOWN_UNIT = "the scan's units"
MEDICAL_DISCLAIMER = "shapefill is not a medical device. Do not use it for diagnosis or treatment."
SCAN_COLOR = (0.42, 0.48, 0.56)
CLUTTER_COLOR = (0.86, 0.83, 0.76)
SOURCE_COLORS = np.array([(0.95, 0.62, 0.25), (0.72, 0.76, 0.82)])  # generated, and scanned
# The colormap Plasma, without its blue end, which resembles SCAN_COLOR.
UNCERTAINTY_COLORS = "f8df25 feb82c f9973f ec7754 da5b69 c6417d ac2694 8d0ba5 6a00a8"
LABEL_COLORS = "66c2a5 fc8d62 8da0cb e78ac3 a6d854 ffd92f e5c494"  # from ColorBrewer's Set2


@dataclass(frozen=True, eq=False)
class Layer:
    """A cloud or a mesh in the view's frame."""

    points: Points
    faces: Array | None
    colors: dict[str, Array]  # (n, 3) in [0, 1] for each color mode; the first is the default
    point_radius: float  # of the spheres that a cloud is drawn with
    texture: Texture | None = None


@dataclass(frozen=True, eq=False)
class ReportView:
    """What both report formats show."""

    scan: Layer
    clutter: Layer  # the scan's points that belong to no object
    completions: list[Layer]  # the best estimate, then the samples
    max_uncertainty: float  # the upper end of the colormap, in the scan's units
    view_direction: Array  # (3,) unit vector from the center towards the camera
    statistics: dict[str, str]  # the most important come first
    notes: list[str]
    part_names: dict[int, str]
    pose: Array | None
    unit: str = UNKNOWN_UNIT
    measurements: list[list[str]] = field(default_factory=list)  # table rows; the first is a header
    disclaimer: str = ""


def build_report_view(result: Result, as_mesh: bool = False, up: Array | None = None) -> ReportView:
    """Return the view of `result`. With `as_mesh`, it shows closed meshes in place of clouds.

    The (3,) `up` of the scan's format applies unless a floor or a category says what is up.
    """
    shapes = [member.get_shape(as_mesh) for member in (result, *result.samples)]
    is_inlier = result.inlier
    scan_points = result.scan.points
    if not is_inlier.all():
        scan_points = result.points[result.observed & is_inlier]
    framed_points = [crop_to_percentiles(result.points[is_inlier]), result.points[~result.observed]]
    upright = np.linalg.inv(result.pose)
    if up is not None and result.solid and not result.scan.support_plane:
        upright = transforms.build_similarity(transforms.build_basis(up))
    to_view = compute_unit_frame(transform_points(upright, np.concatenate(framed_points))) @ upright
    max_uncertainty, has_parts = compute_max_uncertainty(shapes[0]), bool(result.part_names)
    scan = build_scan_layer(scan_points, to_view, is_over_mesh=shapes[0].faces is not None)
    # A three-quarter view of the front, or of the back if the scan lies there.
    x, y, _ = scan.points.mean(axis=0) if len(scan.points) else np.zeros(3)
    direction = np.array([-0.7 if x < -0.2 else 0.7, np.copysign(0.62, y), 0.36])
    return ReportView(
        scan,
        build_clutter_layer(result.points[~is_inlier], to_view),
        [build_completion_layer(shape, to_view, max_uncertainty, has_parts) for shape in shapes],
        max_uncertainty,
        direction / np.linalg.norm(direction),
        format_statistics(result, as_mesh),
        result.notes,
        result.part_names,
        result.pose,
        result.length_unit or UNKNOWN_UNIT,
        format_measurements(result),
        MEDICAL_DISCLAIMER if result.part_names or result.scan.image else "",
    )


def build_scene_view(scene: Scene) -> ReportView:
    """Return the view of all the objects of `scene`, over the rest of its frame."""
    no_fields = dict.fromkeys(("observed", "uncertainty", "label"), np.empty(0))
    parts = [Shape(np.empty((0, 3)), np.empty((0, 3), int), no_fields)]  # a scene may be empty
    for label, part in zip(scene.objects, scene.meshes.values(), strict=True):
        fields = part.fields | {"label": np.full(len(part.points), label)}
        parts.append(Shape(part.points, part.faces, fields))
    frame_points, mesh = scene.frame.shape.points, merge_scene(parts)
    framed_points = mesh.points if scene.objects else crop_to_percentiles(frame_points)
    upright = transforms.build_similarity(transforms.build_basis(scene.floor.normal))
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
    sensor = scene.viewpoint.sensor
    x, y, _ = (1, 0, 0) if sensor is None else transform_points(to_view, sensor[None])[0]
    rotation = transforms.build_z_rotation(np.array(np.arctan2(y, x) + VIEW_AZIMUTH))
    notes = [f"object-{n}: {note}" for n, result in scene.objects.items() for note in result.notes]
    for cluster in scene.left_out:
        name = f"Label {cluster.label}" if cluster.label else f"{cluster.point_count:,} points"
        notes.append(f"{name} left out: {cluster.reason}")
    return ReportView(
        build_scan_layer(frame_points[is_object], to_view, is_over_mesh=True),
        build_clutter_layer(frame_points[~is_object], to_view),
        [layer],
        max_uncertainty,
        rotation @ [np.cos(VIEW_ELEVATION), 0, np.sin(VIEW_ELEVATION)],
        statistics,
        scene.notes + notes,
        {label: f"object-{label}" for label in scene.objects},
        pose=None,
    )


def compute_max_uncertainty(shape: Shape) -> float:
    """Return the 98th percentile of the generated points' uncertainty, to two digits."""
    values = shape.fields["uncertainty"][shape.fields["observed"] == 0]
    return (float(f"{np.percentile(values, 98):.2g}") if len(values) else 0.0) or 1.0


def build_scan_layer(points: Points, to_view: Array, is_over_mesh: bool) -> Layer:
    """Return the layer of (n, 3) scan `points`, after the (4, 4) transform `to_view`."""
    points = transform_points(to_view, subsample(points))
    radius = estimate_point_radius(points) * (0.6 if is_over_mesh else 1)
    return Layer(points, None, {"uniform": np.tile(SCAN_COLOR, (len(points), 1))}, radius)


def build_clutter_layer(points: Points, to_view: Array) -> Layer:
    """Return the layer of those (n, 3) `points` that `to_view` puts near the completion."""
    points = transform_points(to_view, points)
    points = subsample(points[np.linalg.norm(points, axis=1) < MAX_CLUTTER_DISTANCE])
    colors = {"uniform": np.tile(CLUTTER_COLOR, (len(points), 1))}
    return Layer(points, None, colors, 0.7 * estimate_point_radius(points))


def build_completion_layer(
    shape: Shape, to_view: Array, max_uncertainty: float, has_parts: bool
) -> Layer:
    """Return the layer of a mesh, or of a cloud's generated points: its scan has its own layer."""
    indices = np.arange(len(shape.points))
    if shape.faces is None:
        indices = subsample(indices[shape.fields["observed"] == 0])
    relative_uncertainty = shape.fields["uncertainty"][indices] / max_uncertainty
    colors = {"uncertainty": get_uncertainty_colors(relative_uncertainty)}
    if has_parts:
        colors["label"] = get_label_colors(shape.fields["label"][indices])
    if shape.faces is not None:
        colors["source"] = SOURCE_COLORS[shape.fields["observed"].astype(int)]
        if (own_colors := extract_colors(shape)) is not None:
            colors["appearance"] = own_colors[:, :3] / 255
    points = transform_points(to_view, shape.points[indices])
    return Layer(points, shape.faces, colors, estimate_point_radius(points), shape.texture)


def subsample(values: Array) -> Array:
    if len(values) <= MAX_LAYER_POINTS:
        return values
    return values[sample_indices(len(values), MAX_LAYER_POINTS, np.random.default_rng(0))]


def crop_to_percentiles(points: Points) -> Points:
    """Return a subsample without the points far outside the box of the 1st and 99th percentiles."""
    low, high = np.percentile(points := subsample(points), [1, 99], axis=0)
    return points[np.all(np.abs(points - (low + high) / 2) <= 0.7 * (high - low).max(), axis=1)]


def estimate_point_radius(points: Points) -> float:
    if len(points) < 8:
        return 0.015
    spacing = np.median(KDTree(points).query(points[:: 1 + len(points) // 500], 7)[0][:, -1])
    return float(np.clip(0.55 * spacing, 0.005, 0.018))


def get_label_colors(labels: Array) -> Array:
    """Return (..., 3) colors in [0, 1] for integer `labels`."""
    return parse_colors(LABEL_COLORS)[(labels.astype(int) - 1) % 7]


def get_uncertainty_colors(fractions: Array) -> Array:
    """Return the (..., 3) colors of `fractions` of the greatest uncertainty."""
    channels = parse_colors(UNCERTAINTY_COLORS).T
    return np.stack([np.interp(fractions, np.linspace(0, 1, len(c)), c) for c in channels], -1)


def parse_colors(hexadecimal: str) -> Array:
    return np.frombuffer(bytes.fromhex(hexadecimal), np.uint8).reshape(-1, 3) / 255
