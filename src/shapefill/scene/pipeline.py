"""The path of a scene: segment, predict solids, merge, mesh once, constrain, build results."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from shapefill.completion.options import Options
from shapefill.completion.preprocessing import PreprocessedScan, preprocess_scan
from shapefill.completion.result import Completion, Result
from shapefill.errors import NoFit, capture_failure
from shapefill.geometry.sampling import sample_rows
from shapefill.geometry.shape import Shape
from shapefill.io.frames import load_frames
from shapefill.models.devices import select_device
from shapefill.parallel import map_in_threads
from shapefill.pipelines.results import build_object_mesh, build_result
from shapefill.priors import registry
from shapefill.priors.base import Prior, PriorBackend
from shapefill.progress import Progress, ignore_progress
from shapefill.refinement.hypotheses import refine_completion
from shapefill.scene.association import Segment
from shapefill.scene.constraints import extend_underside, group_coincident, resolve_overlaps
from shapefill.scene.layout import Layout, build_layout
from shapefill.scene.result import Scene
from shapefill.scene.segmentation import parse_hints

MAX_GROUND_CLEARANCE = 0.5  # of an object's height
MIN_CATEGORY_FIT = 0.1  # most clusters of a scene are of another category, unlike a chosen scan
SCENE_POINT_COUNT = 40_000  # from which the obstacles are built
CLOUD_POINT_COUNT = 2048  # in each object's `Result.points`


class Prediction(NamedTuple):
    segments: list[Segment]
    scan: PreprocessedScan
    completion: Completion


def complete_scene(
    frame: Any,
    prior: Prior | str | Path | None = None,
    *,
    mask: Any = None,
    color: Any = None,
    intrinsics: Any = None,
    depth_scale: float | None = None,
    camera_pose: Any = None,
    up: str | ArrayLike | None = None,
    sensor: str | ArrayLike | None = None,
    support_plane: Any = None,
    workspace: Any = None,
    seed: int = 0,
    device: str = "auto",
    progress: Progress = ignore_progress,
) -> Scene:
    """Complete every object in one or more depth frames or clouds to a closed mesh.

    Parameters
    ----------
    frame
        The result of `from_depth`, a depth image with `intrinsics`, an organized (height, width, 3)
        cloud, or any scan that `complete` takes. An image or a cloud may be given by its path.
        A list holds several posed frames; the other inputs are then lists too.
    prior
        A `Prior`, a shipped prior's name or a path; by default `general`. A cluster that it
        rejects is left out.
    mask
        (height, width) or (n,) integer labels, with 0 for the background, or an image's path.
        Without it, the objects are the clusters that stand on the support plane.
    color
        (height, width, 3) or (n, 3) colors, or an image's path.
    intrinsics
        (fx, fy, cx, cy), a 3 × 3 matrix, or the path of a BOP, Open3D or ROS camera file.
    depth_scale
        The meters per unit of `frame`. A depth image is converted to meters; any other frame keeps
        its units, and only its exports are converted.
    camera_pose
        The 4 × 4 camera-to-world pose in meters, or its file. The scene is then in the world frame.
    support_plane
        (A, B, C, D) of the known plane Ax + By + Cz = D, with its normal up, in the scene's frame.
    workspace
        (xmin, ymin, zmin, xmax, ymax, zmax) of the box that an object's measured center must be in.
    up, sensor, seed, device, progress
        As for `complete`.

    Raises
    ------
    InputError
        If the input is invalid, the frames disagree, or they have no candidate object.
    """
    start_time = time.perf_counter()
    options = Options(up=up, sensor=sensor, seed=seed, device=device, progress=progress)
    plane, box = hints = parse_hints(support_plane, workspace)
    source = registry.get_shipped_prior(registry.GENERAL_PRIOR) if prior is None else prior
    loaded_prior = registry.load_prior(source)
    frames = load_frames(frame, intrinsics, depth_scale, mask, color, camera_pose)
    input_paths = [path for loaded in frames for path in loaded.input_paths]
    input_paths += [Path(prior).absolute()] if isinstance(prior, str | Path) else []
    layout = build_layout(frames, options, hints)
    del frames  # only the key frames are needed from here
    scene = complete_layout(layout, loaded_prior, options)
    first_frame = replace(scene.frame, input_paths=input_paths)
    keywords: dict[str, Any] = {"prior": loaded_prior.name, "depth_scale": depth_scale}
    keywords |= {"support_plane": plane and np.hstack(plane)}
    keywords |= {"workspace": None if box is None else box.ravel()}
    run = options.describe_run(**keywords)
    names = (*keywords, "up", "sensor", "seed", "device")
    run["options"] = {name: run["options"][name] for name in names}
    return replace(scene, frame=first_frame, run=run, seconds=time.perf_counter() - start_time)


@threadpool_limits.wrap(1, "blas")  # as in `complete`
def complete_layout(layout: Layout, prior: Prior, options: Options) -> Scene:
    select_device(options.device)  # fails once, not for each object
    backend, spec = registry.create_backend(prior), registry.get_spec(prior.kind)
    # A box that faces the sensor shows only a plane, but the scene shows that it is an object.
    options = replace(options, force=spec.is_general, sensor=None)
    if "points" not in spec.unsupported_options:
        options = replace(options, points=CLOUD_POINT_COUNT)

    predictions = predict_objects(layout.objects, layout, backend, options)
    if not layout.has_instance_masks:
        # An occluder, for example, can cut the view of one object into several clusters.
        clouds = {  # their convex hulls are those of the completed objects
            n: c.solid.list_interior_points() if c.solid else np.asarray(c.shape and c.shape.points)
            for n, (_, _, c) in predictions.items()
        }
        groups = group_coincident(clouds)
        merged = {g[0]: [s for n in g for s in predictions.pop(n).segments] for g in groups}
        predictions |= predict_objects(merged, layout, backend, options)

    def refine_and_mesh(key: int) -> Shape:
        segments, scan, completion = predictions[key]
        predictions[key] = refined = Prediction(segments, scan, refine_completion(completion, scan))
        return build_resting_mesh(refined, spec.is_general or layout.has_instance_masks)

    meshes, keys = dict[int, Shape](), sorted(predictions)
    outcomes = map_in_threads(partial(capture_failure, refine_and_mesh), keys)
    for key, outcome in zip(keys, outcomes, strict=True):
        options.progress("meshing", len(meshes) / len(keys))
        if isinstance(outcome, Shape):
            meshes[key] = outcome
        else:
            layout.exclude_segments(predictions[key].segments, outcome)

    objects, labels = dict[int, Result](), np.zeros(len(layout.frames[0].shape.points), np.int64)
    for key, mesh in resolve_overlaps(meshes).items():
        segments, scan, completion = predictions[key]
        if mesh is None:
            layout.exclude_segments(segments, "it lies within another object")
            continue
        label = key if layout.has_instance_masks else len(objects) + 1
        objects[label] = build_result(completion, scan, prior.name, mesh)
        for segment in segments:
            if segment.frame_index == 0:
                labels[segment.indices] = label

    plane = layout.support.plane if layout.support else None
    notes = []
    if plane is None:
        notes.append("no support plane was found, so an export's floor is at the lowest vertex")
    if not objects:
        notes.append(f"no cluster could be completed with prior {prior.name!r}")
    frames, viewpoint, support = layout.frames, layout.viewpoint, layout.support
    samples = [sample_rows(f.shape.points, SCENE_POINT_COUNT // len(frames)) for f in frames]
    surfaces = [support, *(shelf.support for shelf in layout.shelves)] if support else []
    measured = frames[0], viewpoint, np.vstack(samples, dtype=float), surfaces
    return Scene(objects, plane, labels, layout.excluded, notes, 0.0, *measured)


def predict_objects(
    objects: dict[int, list[Segment]], layout: Layout, backend: PriorBackend, options: Options
) -> dict[int, Prediction]:
    """Complete `objects`. One that fails is excluded from `layout` instead."""

    def predict_object(segments: list[Segment]) -> Prediction:
        object_options = replace(options, progress=ignore_progress)
        scan = preprocess_scan(layout.extract_scan(segments), object_options, True)
        scan = replace(scan, has_only_parts=segments[0].label is None)
        _ = scan.cloud  # raises unless the scan shows an object, whatever the prior
        completion = backend.complete_scan(scan)
        if completion.fit < MIN_CATEGORY_FIT and not options.force:
            raise NoFit(f"its fit to the prior is only {completion.fit:.2f}")
        return Prediction(segments, scan, completion)

    predictions: dict[int, Prediction] = {}
    outcomes = map_in_threads(partial(capture_failure, predict_object), objects.values())
    for label, outcome in zip(objects, outcomes, strict=True):
        options.progress("completing objects", len(predictions) / len(objects))
        if isinstance(outcome, Prediction):
            predictions[label] = outcome
        else:
            layout.exclude_segments(objects[label], outcome)
    return predictions


def build_resting_mesh(prediction: Prediction, may_hover: bool) -> Shape:
    """Return the object's mesh, stable on its support plane, or raise NoFit."""
    _, scan, completion = prediction
    mesh, plane = build_object_mesh(completion, scan), scan.support_plane
    if plane is None or completion.part_names:
        return mesh
    heights = plane.compute_heights(mesh.points)
    if not may_hover and heights.min() > MAX_GROUND_CLEARANCE * np.ptp(heights):
        raise NoFit("its completion does not reach the support plane")  # the prior fit only a part
    return extend_underside(mesh, plane, scan.shape.views)
