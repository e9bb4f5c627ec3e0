"""What a prior's backend returns, and the public result built from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shapefill.completion.occupancy import compute_occupancy, inflate_mesh, measure_points
from shapefill.completion.solid import SolidEstimate
from shapefill.completion.view_planning import Suggestion, suggest_views
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.shape import COLOR_FIELDS, Shape
from shapefill.geometry.transforms import get_rotation
from shapefill.geometry.triangles import compute_area_normals
from shapefill.io.files import validate_mesh_format, write_shape
from shapefill.io.registry import get_format

if TYPE_CHECKING:
    import trimesh

    from shapefill.morphometry.landmarks import Landmark

Measurements = dict[str, dict[str, Any]]
"""By part name: "is_scanned", and each measurement's "value" and 90% "interval", [low, high]."""


@dataclass(frozen=True, eq=False)
class Completion:
    """A backend's estimate, in the scan's frame. The pipeline derives the missing representations.

    Attributes
    ----------
    shape
        The result's cloud or labeled mesh, or None if it is to be sampled from `solid`.
    solid
        The predicted solid, from a prior that has one.
    surface_points
        (n, 3) dense points on the complete surface, from a prior that has only points.

    The other attributes are those of `Result`.
    """

    shape: Shape | None
    pose: Array
    fit: float
    samples: list[Completion] = field(default_factory=list)
    part_names: dict[int, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    solid: SolidEstimate | None = None
    surface_points: Points | None = None
    length_unit: str | None = None
    compute_measurements: Callable[[], Measurements] | None = None
    compute_landmarks: Callable[[], dict[str, Landmark]] = dict


@dataclass(frozen=True, eq=False)
class Result:
    """The best estimate of the complete shape, in the scan's frame and units.

    Attributes
    ----------
    shape_source
        `shape`, or a function that builds it on first use.
    scan
        The input, as it was read, with the support plane that was found.
    prior
        The name of the prior.
    pose
        (4, 4) similarity from the prior's frame to the scan's.
    fit
        How well the prior explains the scan, from 0 to 1.
    samples
        Other plausible completions.
    part_names
        The name of each label, where the prior has parts.
    notes
        Messages for the user.
    seconds
        The duration of the call.
    solid
        The predicted solid, from a prior that has one.
    create_mesh
        Builds the closed mesh of a cloud.
    length_unit
        The scan's unit, "mm", "cm" or "m", where the prior determines it.
    compute_measurements, compute_landmarks, compute_checks
        Compute `measurements`, `landmarks`, and the "checks" of a mesh in `summary`.
    """

    shape_source: Shape | Callable[[], Shape] = field(repr=False)
    scan: Shape = field(repr=False)
    prior: str
    pose: Array
    fit: float
    samples: list[Result] = field(default_factory=list, repr=False)
    part_names: dict[int, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0
    solid: SolidEstimate | None = field(default=None, repr=False)
    create_mesh: Callable[[], Shape] | None = field(default=None, repr=False)
    length_unit: str | None = None
    compute_measurements: Callable[[], Measurements] | None = field(default=None, repr=False)
    compute_landmarks: Callable[[], dict[str, Landmark]] = field(default=dict, repr=False)
    compute_checks: Callable[[Shape], dict[str, int]] | None = field(default=None, repr=False)

    @cached_property
    def shape(self) -> Shape:
        """An object's cloud, or an anatomy's labeled mesh, with its fields."""
        return self.shape_source if isinstance(self.shape_source, Shape) else self.shape_source()

    @property
    def points(self) -> Points:
        """(n, 3) the cloud, or an anatomy's vertices."""
        return self.shape.points

    @property
    def observed(self) -> Array:
        """(n,) True for the points that the scan showed."""
        return self.shape.fields["observed"].astype(bool)

    @property
    def inlier(self) -> Array:
        """(n,) False for the scan's floor, walls and outliers."""
        return self.shape.fields.get("inlier", self.observed | True).astype(bool)

    @property
    def uncertainty(self) -> Array:
        """(n,) the 90% quantile of the distance to the true surface."""
        return self.shape.fields["uncertainty"]

    @property
    def labels(self) -> Array | None:
        """(n,) each point's part, where the prior has parts."""
        return self.shape.fields.get("label") if self.part_names else None

    @property
    def primitive(self) -> dict[str, Any] | None:
        """The `type`, rigid `pose` and `dimensions` of the simple solid that fits, if one does."""
        solid = self.solid
        return solid.primitive.describe(solid.pose) if solid and solid.primitive else None

    @cached_property
    def measurements(self) -> Measurements:
        """Each vertebra's "volume", "body_height", "body_width" and "canal_width".

        They are in the scan's units, and are computed on first use. Empty except for a spine.
        """
        return self.compute_measurements() if self.compute_measurements else {}

    @cached_property
    def landmarks(self) -> dict[str, Landmark]:
        """By label, each landmark's `kind`, `position` and `uncertainty`, if this is a spine."""
        return self.compute_landmarks()

    @cached_property
    def mesh_shape(self) -> Shape:
        return self.create_mesh() if self.create_mesh else self.shape

    @property
    def mesh(self) -> trimesh.Trimesh:
        """The closed surface, built on first use. Its `vertex_attributes` hold the fields."""
        import trimesh

        from shapefill.io.colors import extract_colors

        shape = self.mesh_shape
        return trimesh.Trimesh(
            shape.points,
            shape.faces,
            vertex_colors=extract_colors(shape),
            vertex_attributes={k: v for k, v in shape.fields.items() if k not in COLOR_FIELDS},
            process=False,
        )

    def get_shape(self, as_mesh: bool) -> Shape:
        """Return the closed mesh if `as_mesh`, and otherwise `shape`."""
        return self.mesh_shape if as_mesh else self.shape

    def query_sdf(self, points: Any) -> Array:
        """Return the (n,) signed distances of (n, 3) `points` to the mesh, negative inside."""
        return measure_points(self.mesh_shape, points)[0]

    def query_occupancy(self, points: Any) -> Array:
        """Return the (n,) probabilities that (n, 3) `points` are inside the true object."""
        return compute_occupancy(self.mesh_shape, points)

    def build_collision_mesh(self, confidence: float = 0.9) -> trimesh.Trimesh:
        """Return a closed mesh that holds the fraction `confidence` of the true surface."""
        import trimesh

        inflated = inflate_mesh(self.mesh_shape, confidence)
        return trimesh.Trimesh(inflated.points, inflated.faces, process=False)

    def suggest_views(self, count: int = 3, candidates: Any = None) -> list[Suggestion]:
        """Return up to `count` (camera_to_world, expected_gain) of where to look next, best first.

        A gain is the fraction of the surface's uncertainty that the view would remove, after those
        before it. `candidates` are the reachable 4 × 4 poses, in OpenCV's axes; by default they
        lie on a hemisphere above the support plane, or on a sphere if there is none.
        """
        scan = self.scan
        return suggest_views([self.mesh_shape], scan.views, scan.support_plane, count, candidates)

    def summary(self, as_mesh: bool = False) -> dict[str, Any]:
        """Return the figures that `--json` prints for `get_shape(as_mesh)`."""
        shape = self.get_shape(as_mesh)
        summary = {
            "prior": self.prior,
            "pose": self.pose.tolist(),
            "fit": round(self.fit, 4),
            "seconds": round(self.seconds, 3),
            "points": len(shape.points),
            "observed": int(shape.fields["observed"].sum()),
            "skipped": self.scan.skipped,
            "notes": self.notes,
            "oriented_box": compute_oriented_box(shape, get_rotation(self.pose)),
            "primitive": self.primitive,
        }
        if self.measurements:
            summary |= {"measurements": self.measurements, "length_unit": self.length_unit}
        if shape.faces is not None and self.compute_checks:
            summary["checks"] = self.compute_checks(shape)
        return summary if shape.faces is None else summary | {"volume": compute_volume(shape)}

    def save(self, path: str | Path, overwrite: bool = False, mesh: bool = False) -> None:
        """Write the best estimate to `path`, whose suffix selects the format.

        `.stl`, `.obj` and `.glb` hold the closed mesh; with `mesh`, so do `.ply`, `.vtp`, `.npz`.
        """
        if mesh:
            validate_mesh_format(Path(path))
        as_mesh = mesh or get_format(Path(path), writing=True).result_is_mesh
        write_shape(self.get_shape(as_mesh), Path(path), overwrite)


def compute_oriented_box(shape: Shape, rotation: Array) -> dict[str, Any]:
    """Return the box around the inliers of `shape`, whose axes are the columns of `rotation`."""
    points = shape.points[shape.fields["inlier"] > 0] if "inlier" in shape.fields else shape.points
    local = points @ rotation
    low, high = local.min(axis=0), local.max(axis=0)
    return {
        "center": (rotation @ (low + high) / 2).tolist(),
        "rotation": rotation.tolist(),
        "extents": (high - low).tolist(),
    }


def compute_volume(mesh: Shape) -> float:
    """Return the volume of a closed mesh. Centering it keeps the precision at map coordinates."""
    corners = (mesh.points - mesh.points.mean(axis=0, dtype=float))[mesh.faces]
    return float(np.vdot(compute_area_normals(corners), corners[:, 0]) / 3)
