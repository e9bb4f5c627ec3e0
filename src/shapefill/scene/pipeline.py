"""The path of one frame: load, segment, complete each object, resolve their overlaps."""

import time
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from shapefill.completion.options import Options
from shapefill.completion.result import Result
from shapefill.errors import InputError, NoFit
from shapefill.geometry.arrays import Array
from shapefill.geometry.sampling import sample_indices
from shapefill.geometry.shape import Shape
from shapefill.io.frames import Frame, load_frames
from shapefill.pipelines.object import complete_shapes
from shapefill.priors.base import GeneralBackend, Prior
from shapefill.priors.registry import create_backend, get_shipped_prior, load_prior
from shapefill.progress import Progress, ignore_progress
from shapefill.scene.equilibrium import extend_underside
from shapefill.scene.overlaps import group_coincident, resolve_overlaps
from shapefill.scene.result import ExcludedCluster, Scene
from shapefill.scene.segmentation import SceneSegmentation, segment_scene

DEFAULT_PRIOR = "general"
MAX_GROUND_CLEARANCE = 0.5  # of an object's height
BATCH_SIZE = 8  # objects
MAX_SCAN_POINTS = 20_000  # of each object
CLOUD_POINT_COUNT = 2048  # in each object's `Result.points`

type Outcomes = dict[int, Result | str]
"""For each label, its result or the reason why it has none."""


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
    seed: int = 0,
    device: str = "auto",
    progress: Progress = ignore_progress,
) -> Scene:
    """Complete every object in a depth frame or a cloud to a closed mesh.

    Parameters
    ----------
    frame
        The result of `from_depth`, a depth image with `intrinsics`, an organized (height, width, 3)
        cloud, or any scan that `complete` takes. An image or a cloud may be given by its path.
    prior
        A `Prior`, a shipped prior's name or a path; by default `general`. A cluster that it
        refuses is left out.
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
    up, sensor, seed, device, progress
        As for `complete`.

    Raises
    ------
    InputError
        If the input is invalid, or the frame has no candidate object.
    """
    start_time = time.perf_counter()
    options = Options(up=up, sensor=sensor, seed=seed, device=device, progress=progress)
    loaded_prior = get_shipped_prior(DEFAULT_PRIOR) if prior is None else load_prior(prior)
    (loaded,) = load_frames(frame, intrinsics, depth_scale, mask, color, camera_pose)
    if isinstance(prior, str | Path):
        loaded.input_paths.append(Path(prior).absolute())

    progress("segmenting", 0)
    segmentation = segment_frame(loaded, options)
    from shapefill.models.devices import select_device

    select_device(device)  # fails once, not for each object
    is_general = isinstance(create_backend(loaded_prior), GeneralBackend)
    # A box that faces the sensor shows only a plane, but the scene shows that it is an object.
    options = replace(options, force=is_general)
    outcomes = complete_objects(loaded, segmentation, loaded_prior, options)
    if loaded.labels is None:
        segmentation, outcomes = merge_objects(
            loaded, segmentation, outcomes, loaded_prior, options
        )
        if not is_general:
            outcomes = reject_floating_objects(outcomes, segmentation)
    outcomes = apply_physical_constraints(outcomes)

    objects: dict[int, Result] = {}
    labels = np.zeros(len(loaded.shape.points), np.int64)
    for key, outcome in outcomes.items():
        if isinstance(outcome, Result):
            label = len(objects) + 1 if loaded.labels is None else key
            objects[label], labels[segmentation.objects[key]] = outcome, label
    left_out = list_excluded_clusters(loaded, segmentation, outcomes)
    plane = segmentation.support.plane if segmentation.support else None
    notes = []
    if plane is None:
        notes.append("no support plane was found, so an export's floor is at the lowest vertex")
    notes += [
        f"object-{label} is below the support plane, and so below an export's floor"
        for label, result in objects.items()
        if plane and result.scan.support_plane is None
    ]
    if not objects:
        notes.append(f"no cluster could be completed with prior {loaded_prior.name!r}")
    seconds = time.perf_counter() - start_time
    return Scene(objects, plane, labels, left_out, notes, seconds, loaded, segmentation.viewpoint)


def segment_frame(frame: Frame, options: Options) -> SceneSegmentation:
    """Return a segmentation that has at least one object, or raise InputError."""
    sensor = frame.shape.sensor if options.sensor is None else options.sensor_position
    if frame.shape.views and sensor is not None and np.any(sensor != frame.shape.sensor):
        raise InputError("the camera of a depth image is at the origin; omit `sensor`")
    rng = np.random.default_rng(options.seed)
    segmentation = segment_scene(frame.shape.points, frame.labels, sensor, options.up_vector, rng)
    if segmentation.objects:
        return segmentation
    if frame.labels is not None:
        raise InputError("the frame has no valid depth at any label of `mask`")
    if segmentation.support is None:
        hint = "set `mask`" if options.up is None else "check `up`, or set `mask`"
        raise InputError(f"the frame shows no table or ground to find objects on; {hint}")
    raise InputError("the frame is empty: no object stands on its support plane")


def extract_scan(shape: Shape, indices: Array, segmentation: SceneSegmentation) -> Shape:
    """Return a sample of the points `indices` of `shape`, with free space and support plane."""
    indices = indices[sample_indices(len(indices), MAX_SCAN_POINTS, np.random.default_rng(0))]
    points, support = shape.points[indices], segmentation.support
    # An object of the mask may stand on a lower surface, and must not be clipped.
    is_supported = support and np.median(support.plane.compute_heights(points)) > -4 * support.noise
    return replace(
        shape,
        points=points,
        faces=None,
        texture=None,
        image=None,
        skipped=0,
        fields={name: values[indices] for name, values in shape.fields.items()},
        sensor=segmentation.viewpoint.sensor,
        support_plane=support.plane if support and is_supported else None,
    )


def complete_objects(
    frame: Frame, segmentation: SceneSegmentation, prior: Prior, options: Options
) -> Outcomes:
    """Complete the objects of `segmentation` in shared batches, and build their meshes."""
    outcomes: Outcomes = {}
    object_options = replace(options, points=CLOUD_POINT_COUNT, progress=ignore_progress)
    for batch in batched(segmentation.objects.items(), BATCH_SIZE, strict=False):
        options.progress("completing objects", len(outcomes) / len(segmentation.objects))
        scans = [extract_scan(frame.shape, indices, segmentation) for _, indices in batch]
        results = complete_batch(scans, prior, object_options)
        outcomes |= zip((label for label, _ in batch), results, strict=True)
    return outcomes


def complete_batch(scans: list[Shape], prior: Prior, options: Options) -> list[Result | str]:
    """Return each scan's result, or the reason why it has none. No scan fails for another."""
    try:
        outcomes = complete_shapes(scans, prior, options)
        get_meshes({n: one for n, one in enumerate(outcomes) if isinstance(one, Result)})
    except (NoFit, ArithmeticError, ValueError) as error:  # also InputError and LinAlgError
        if len(scans) > 1:
            return [complete_batch([scan], prior, options)[0] for scan in scans]
        return [describe_failure(error)]
    return [one if isinstance(one, Result) else describe_failure(one) for one in outcomes]


def describe_failure(error: Exception) -> str:
    """Return the cause in `error`, without its advice on options that a scene does not have."""
    return str(error).partition("; ")[0]


def get_meshes(outcomes: Outcomes) -> dict[int, Shape]:
    return {
        n: one.get_shape(as_mesh=True) for n, one in outcomes.items() if isinstance(one, Result)
    }


def merge_objects(
    frame: Frame,
    segmentation: SceneSegmentation,
    outcomes: Outcomes,
    prior: Prior,
    options: Options,
) -> tuple[SceneSegmentation, Outcomes]:
    """Complete again, as one object, the clusters whose completions occupy the same space.

    An occluder, for example, can cut the view of one object into several clusters.
    """
    groups = group_coincident(get_meshes(outcomes))
    clusters = segmentation.objects
    merged = {group[0]: np.concatenate([clusters[n] for n in group]) for group in groups}
    outcomes = outcomes | complete_objects(
        frame, replace(segmentation, objects=merged), prior, options
    )
    absorbed = {label for group in groups for label in group[1:]}
    objects = {n: indices for n, indices in (clusters | merged).items() if n not in absorbed}
    return replace(segmentation, objects=objects), {n: outcomes[n] for n in objects}


def reject_floating_objects(outcomes: Outcomes, segmentation: SceneSegmentation) -> Outcomes:
    """Reject the completions that hover above the plane: a category prior fit only a part."""
    assert segmentation.support
    rejected = {}
    for label, mesh in get_meshes(outcomes).items():
        heights = segmentation.support.plane.compute_heights(mesh.points)
        if heights.min() > MAX_GROUND_CLEARANCE * np.ptp(heights):
            rejected[label] = "its completion does not reach the support plane"
    return outcomes | rejected


def apply_physical_constraints(outcomes: Outcomes) -> Outcomes:
    """Return `outcomes` with meshes that rest on their plane and do not intersect."""
    meshes, separated = get_meshes(outcomes), dict(outcomes)
    for label, result in outcomes.items():
        if isinstance(result, Result) and (plane := result.scan.support_plane):
            meshes[label] = extend_underside(meshes[label], plane, result.scan.views)
    for label, mesh in resolve_overlaps(meshes).items():
        if mesh is None:
            separated[label] = "it lies within another object"
        elif isinstance(result := outcomes[label], Result):
            separated[label] = replace(result, create_mesh=partial(replace, mesh))
    return separated


def list_excluded_clusters(
    frame: Frame, segmentation: SceneSegmentation, outcomes: Outcomes
) -> list[ExcludedCluster]:
    failures = [
        (None if frame.labels is None else label, segmentation.objects[label], reason)
        for label, reason in outcomes.items()
        if isinstance(reason, str)
    ]
    failures += segmentation.excluded
    excluded = [
        ExcludedCluster(label, reason, len(indices), compute_center(frame.shape, indices))
        for label, indices, reason in failures
    ]
    listed = {*outcomes, *(cluster.label for cluster in excluded)}
    missing = [label for label in frame.mask_labels if label not in listed]
    return excluded + [ExcludedCluster(n, "it has no valid depth", 0, None) for n in missing]


def compute_center(shape: Shape, indices: Array) -> list[float]:
    return np.median(shape.points[indices], axis=0).tolist()
