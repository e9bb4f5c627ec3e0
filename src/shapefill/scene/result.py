"""A completed scene."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shapefill.completion.occupancy import validate_confidence
from shapefill.completion.options import parse_numbers
from shapefill.completion.result import Result
from shapefill.completion.view_planning import Suggestion, suggest_views
from shapefill.errors import InputError
from shapefill.export.convex_parts import Geom, unite_geoms
from shapefill.export.registry import get_export_format
from shapefill.export.world import DENSITY, World, add_parts, build_body, compute_world_frame
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.planes import Plane
from shapefill.geometry.shape import Shape
from shapefill.io.frames import Frame
from shapefill.progress import Progress, ignore_progress
from shapefill.scene.directory import MANIFEST, validate_output_names, write_scene_directory
from shapefill.scene.layout import ExcludedCluster
from shapefill.scene.obstacles import cover_obstacles, fit_slab
from shapefill.segmentation.support import Support
from shapefill.segmentation.viewpoint import Viewpoint

if TYPE_CHECKING:
    from trimesh import Trimesh

MAX_OBJECT_METERS = 25  # a greater median size shows that the frame is not in meters
OBJECT_KEYS = ("prior", "fit", "oriented_box", "primitive", "volume", "notes")


@dataclass(frozen=True, eq=False)
class Scene:
    """The objects of the frames, in the world frame or else in the one frame's own axes and units.

    Attributes
    ----------
    objects
        The completion of each object, by label. No two of their meshes intersect.
    support_plane
        (normal, offset) such that `normal @ x == offset` on the table or ground, with the normal
        pointing up; None if the frame shows no such plane.
    labels
        (n,) the object of each valid point of the first frame, or 0.
    left_out
        The clusters that were not completed, with the reason.
    notes
        Messages for the user.
    seconds
        The duration of the call.
    """

    objects: dict[int, Result] = field(repr=False)
    support_plane: Plane | None
    labels: Array = field(repr=False)
    left_out: list[ExcludedCluster]
    notes: list[str]
    seconds: float
    frame: Frame = field(repr=False)
    viewpoint: Viewpoint = field(repr=False)
    sample: Points = field(repr=False)  # of the points of all key frames
    surfaces: list[Support] = field(repr=False)  # the support, and then any shelves
    run: dict[str, Any] = field(default_factory=dict, repr=False)  # the version and the options

    @property
    def meshes(self) -> dict[str, Shape]:
        """Each object's closed mesh, by the stem of its file."""
        return {f"object-{n}": one.get_shape(as_mesh=True) for n, one in self.objects.items()}

    @property
    def floor(self) -> Plane:
        """The support plane or, if an object is below it or there is none, the lowest level."""
        plane = self.support_plane
        up = plane.normal if plane else self.viewpoint.up
        heights = [mesh.points @ up for mesh in self.meshes.values()]
        if plane and all(np.median(values) > plane.offset for values in heights):
            return plane
        return Plane(up, float(min(map(np.min, heights), default=0.0)))

    @cached_property
    def range(self) -> float:
        """The median distance from the sensor to the support plane, or else to all points."""
        points = self.surfaces[0].points if self.surfaces else self.sample
        return self.viewpoint.compute_range(points)

    @cached_property
    def obstacle_boxes(self) -> list[Geom]:
        objects = [mesh.points for mesh in self.meshes.values()]
        return cover_obstacles(self.sample, objects, self.surfaces, self.range)

    @property
    def obstacles(self) -> Trimesh | None:
        """A closed, coarse mesh of what is neither an object nor the support plane, if any."""
        from trimesh import Trimesh

        boxes = self.obstacle_boxes
        return Trimesh(*unite_geoms(boxes), process=False) if boxes else None

    def suggest_views(self, count: int = 3, candidates: Any = None) -> list[Suggestion]:
        """Return the best next camera poses for all the objects, as `Result.suggest_views` does."""
        views = [view for result in self.objects.values() for view in result.scan.views]
        return suggest_views([*self.meshes.values()], views, self.support_plane, count, candidates)

    def summary(self) -> dict[str, Any]:
        """Return the contents of scene.json, without the list of files."""
        objects = []
        for label, result in self.objects.items():
            figures = replace(result, compute_checks=None).summary(as_mesh=True)
            entry = {"label": label, "file": f"object-{label}.ply"}
            objects.append(entry | {key: figures[key] for key in OBJECT_KEYS})
        plane = self.support_plane
        return {
            "support_plane": plane and {"normal": plane.normal.tolist(), "offset": plane.offset},
            "meters_per_unit": self.frame.meters_per_unit,
            "objects": objects,
            "left_out": [cluster._asdict() for cluster in self.left_out],
            "suggested_views": [
                {"camera_to_world": pose.tolist(), "expected_gain": round(gain, 4)}
                for pose, gain in self.suggest_views()
            ],
            "notes": self.notes,
        } | self.run

    def save(
        self,
        output_directory: str | Path,
        export: str | None = None,
        overwrite: bool = False,
        progress: Progress = ignore_progress,
        *,
        confidence: float | None = None,
        density: float = DENSITY,
    ) -> None:
        """Write object-N.ply for each object, obstacles.ply and scene.json, or nothing.

        Parameters
        ----------
        output_directory
            It is created if it is missing.
        export
            "mjcf", "urdf" or "glb", to also write the scene in that format.
        overwrite
            Whether to replace an earlier scene. Those of its files that are stale are deleted.
        confidence
            If given, the collision geometry is that of `Result.build_collision_mesh`.
        density
            The objects' density, in kg/m³.
        """
        validate_export_options(export, confidence, density)
        directory, inputs = Path(output_directory), self.frame.input_paths
        validate_output_names(directory, [MANIFEST], inputs, overwrite)
        files: dict[str, bytes | Shape] = {f"{n}.ply": mesh for n, mesh in self.meshes.items()}
        manifest = self.summary()
        if (obstacles := self.obstacles) is not None:
            files["obstacles.ply"] = Shape(np.array(obstacles.vertices), np.array(obstacles.faces))
        options = {"confidence": confidence and float(confidence), "density": float(density)}
        manifest["options"] = manifest.get("options", {}) | options | {"export": export}
        if export is not None:
            export_format, world = get_export_format(export), self.build_world(float(density))
            if export_format.has_convex_parts:
                add_parts(world, list(self.objects.values()), confidence, progress)
            files |= export_format.serialize(world)
            manifest["upright_from_frame"] = world.from_frame.tolist()
        manifest["files"] = sorted(files)
        files[MANIFEST] = (json.dumps(manifest, indent=2) + "\n").encode()
        write_scene_directory(directory, files, inputs, overwrite)

    def build_world(self, density: float) -> World:
        """Return the scene upright and in meters, or raise InputError if its unit is unknown."""
        meshes, floor, boxes = self.meshes, self.floor, self.obstacle_boxes
        matrix = compute_world_frame([*meshes.values()], floor, self.frame.meters_per_unit)
        bodies = [build_body(name, mesh, matrix, density) for name, mesh in meshes.items()]
        size = np.median([body.mesh.extents.max() for body in bodies] or [0])
        if size > MAX_OBJECT_METERS:
            raise InputError(
                f"an export is in meters, but the objects would be {size:.3g} m long; "
                "set `depth_scale` to the meters per unit"
            )
        if self.surfaces and floor is not self.support_plane:
            boxes = [*boxes, fit_slab(self.surfaces[0], self.range)]
        view = next(iter(self.frame.shape.views), None)
        return World(self.frame.name, bodies, [b.transform(matrix) for b in boxes], matrix, view)


def validate_export_options(export: str | None, confidence: float | None, density: float) -> None:
    """Raise InputError unless `Scene.save` can apply these arguments."""
    expected = "`density` must be a positive number of kg/m³"
    if parse_numbers(density, (), expected) <= 0:
        raise InputError(f"{expected}, not {density}")
    if confidence is not None:
        validate_confidence(confidence)
        if export is None or not get_export_format(export).has_convex_parts:
            raise InputError("`confidence` applies to collisions; set `export` to mjcf or urdf")
