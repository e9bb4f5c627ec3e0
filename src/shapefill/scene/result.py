"""A completed scene."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from shapefill.completion.result import Result
from shapefill.completion.view_planning import Suggestion, suggest_views
from shapefill.errors import InputError
from shapefill.export.registry import get_export_format
from shapefill.export.world import World, add_convex_parts, build_world
from shapefill.geometry.arrays import Array
from shapefill.geometry.planes import Plane
from shapefill.geometry.shape import Shape
from shapefill.io.frames import Frame
from shapefill.progress import Progress, ignore_progress
from shapefill.scene.directory import (
    MANIFEST,
    validate_output_names,
    write_scene_directory,
)
from shapefill.scene.layout import ExcludedCluster
from shapefill.segmentation.viewpoint import Viewpoint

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

    @property
    def meshes(self) -> dict[str, Shape]:
        """Each object's closed mesh, by the stem of its file."""
        return {f"object-{n}": one.get_shape(as_mesh=True) for n, one in self.objects.items()}

    @property
    def floor(self) -> Plane:
        """The support plane or, without one, the level plane through the lowest vertex."""
        if self.support_plane is not None:
            return self.support_plane
        up = self.viewpoint.up
        heights = (float((mesh.points @ up).min()) for mesh in self.meshes.values())
        return Plane(up, min(heights, default=0.0))

    def suggest_views(self, count: int = 3, candidates: Any = None) -> list[Suggestion]:
        """Return the best next camera poses for all the objects, as `Result.suggest_views` does."""
        views = [view for result in self.objects.values() for view in result.scan.views]
        return suggest_views(
            list(self.meshes.values()), views, self.support_plane, count, candidates
        )

    def summary(self) -> dict[str, Any]:
        """Return the contents of scene.json, without the list of files."""
        objects = []
        for label, result in self.objects.items():
            figures = result.summary(as_mesh=True)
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
        }

    def save(
        self,
        output_directory: str | Path,
        export: str | None = None,
        overwrite: bool = False,
        progress: Progress = ignore_progress,
    ) -> None:
        """Write object-N.ply for each object and scene.json, or nothing.

        Parameters
        ----------
        output_directory
            It is created if it is missing.
        export
            "mjcf", "urdf" or "glb", to also write the scene in that format.
        overwrite
            Whether to replace an earlier scene. Those of its files that are stale are deleted.
        """
        directory, inputs = Path(output_directory), self.frame.input_paths
        validate_output_names(directory, [MANIFEST], inputs, overwrite)
        files: dict[str, bytes | Shape] = {f"{n}.ply": mesh for n, mesh in self.meshes.items()}
        manifest = self.summary()
        if export is not None:
            export_format, world = get_export_format(export), self.build_world()
            if export_format.has_convex_parts:
                world = add_convex_parts(world, progress)
            files |= export_format.serialize(world)
            manifest["upright_from_frame"] = world.from_frame.tolist()
        manifest["files"] = sorted(files)
        files[MANIFEST] = (json.dumps(manifest, indent=2) + "\n").encode()
        write_scene_directory(directory, files, inputs, overwrite)

    def build_world(self) -> World:
        """Return the scene upright and in meters, or raise InputError if its unit is unknown."""
        world = build_world(self.frame.name, self.meshes, self.floor, self.frame.meters_per_unit)
        size = np.median([body.mesh.extents.max() for body in world.bodies] or [0])
        if size > MAX_OBJECT_METERS:
            raise InputError(
                f"an export is in meters, but the objects would be {size:.3g} m long; "
                "set `depth_scale` to the meters per unit"
            )
        return world
