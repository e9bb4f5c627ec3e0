"""Every random choice of a batch, except the noise of single points.

Each tensor has the batch as its first dimension; comments give the others. Lengths are in the
world frame, and angles in radians.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

VIEW_COUNT, HOLE_COUNT = 3, 4
CUT_SAMPLE_COUNT = 1024  # the points among which `CropParameters.cut_rank` counts
MAX_OUTLIER_COUNT = 256


class ShapeParameters(NamedTuple):
    """The choice of a stored shape, and its augmentation."""

    store_index: Tensor
    to_world: Tensor  # (3, 3) linear map from the shape frame
    to_shape: Tensor  # (3, 3) its inverse
    distance_scale: Tensor  # the geometric mean of the scales of `to_world`
    half_extents: Tensor  # (3,)
    half_height: Tensor  # in the shape frame
    height_warp: Tensor  # see `warp_height`


class CameraParameters(NamedTuple):
    """Up to three cameras that face the origin. With none, every point is visible."""

    positions: Tensor  # (3, 3) one row for each view
    is_active: Tensor  # (3,)
    pixel_size: Tensor  # in the plane through the origin
    min_cosine: Tensor  # between a visible point's normal and its ray
    occluder: Tensor  # (3,) the center and radius of a disk in the first view's image
    leak_width: Tensor  # of the rim of that disk that an inexact mask includes in the scan
    leak_distance: Tensor  # of that rim in front of the object
    min_coverage: Tensor  # the silhouette's fraction of the 3² pixels around a measured point
    edge_smear: Tensor  # the scale of the positive depth error of mixed pixels on the silhouette
    is_lidar: Tensor
    ring_spacing: Tensor


class BackgroundParameters(NamedTuple):
    """A floor and a wall. With a mask border, they show only inside a displaced mask."""

    has_floor: Tensor
    floor_half_extents: Tensor  # (2,)
    floor_center: Tensor  # (2,)
    floor_yaw: Tensor
    is_floor_round: Tensor
    has_wall: Tensor
    wall_normal: Tensor  # (2,) horizontal, toward the first camera
    wall_distance: Tensor  # from the origin
    has_mask_border: Tensor
    mask_shift: Tensor  # (3,)


class CropParameters(NamedTuple):
    """Points that are removed whether or not they are visible."""

    is_cut: Tensor
    cut_normal: Tensor  # (3,)
    cut_rank: Tensor  # the cutting plane's position, as a rank along `cut_normal`
    hole_radii: Tensor  # (4,) of balls centered on the surface
    point_count: Tensor  # the expected maximum; 0 for an empty scan


class NoiseParameters(NamedTuple):
    """Depth noise, a smooth distortion like that of sensor drift, and outliers."""

    deviation: Tensor
    drift_amplitude: Tensor
    drift_frequencies: Tensor  # (3, 3)
    drift_phases: Tensor  # (3,)
    ripple_amplitude: Tensor  # of a depth error that neighboring pixels share
    ripple_frequencies: Tensor  # (3, 3)
    outlier_count: Tensor
    outlier_center: Tensor  # (3,)
    outlier_spread: Tensor  # (3,) 1 fills the scene; less makes a cluster


class FrameParameters(NamedTuple):
    """The grid frame."""

    rotation: Tensor  # (3, 3) from the world frame
    is_fitted: Tensor  # to the complete shape, and not only to the scan
    has_up: Tensor  # the grid's +Z is up
    margin: Tensor  # the grid's half side over that of its contents
    # The errors of the six faces of a fitted box; see `perturb_box`.
    face_errors: Tensor  # (2, 3)
    gap_errors: Tensor  # (2, 3)


class LayoutParameters(NamedTuple):
    """The surroundings of an object in depth views: two neighbors, a table and a wall."""

    is_present: Tensor  # (2,)
    directions: Tensor  # (2, 3) from the object to each neighbor, horizontal or nearly vertical
    distances: Tensor  # (2,) between them
    scales: Tensor  # (2,)
    yaws: Tensor  # (2,)
    table_radius: Tensor  # 0 for no table
    wall_distance: Tensor  # behind the origin
    clearance: Tensor  # the height below which segmentation assigns points to the table


class ViewParameters(NamedTuple):
    """Depth cameras that face the origin. Every example of a batch has the same number."""

    positions: Tensor  # (views, 3)
    pose_errors: Tensor  # (views, 3)
    border: Tensor  # (views, 3) the normal and the offset of the line at which the image ends
    sensor_severity: Tensor  # 0 for exact depths, and about 0.7 for a consumer camera's
    mask_severity: Tensor
    has_mask: Tensor  # the network gets the mask, and not only the object's points
    max_error: Tensor  # of the points that outlier removal keeps
    density: Tensor  # the fraction of the pixels that give a point


class ConditionParameters(NamedTuple):
    """What the network is given besides the scan's points."""

    has_sensor: Tensor
    has_support: Tensor  # the plane under the object
    support_error: Tensor  # of its height
    sigma: Tensor  # the noise level of the occupancy input; 0 for no such input


class CloudBatchParameters(NamedTuple):
    shape: ShapeParameters
    frame: FrameParameters
    condition: ConditionParameters
    camera: CameraParameters
    background: BackgroundParameters
    crop: CropParameters
    noise: NoiseParameters


class ViewBatchParameters(NamedTuple):
    shape: ShapeParameters
    frame: FrameParameters
    condition: ConditionParameters
    layout: LayoutParameters
    views: ViewParameters


def move_parameters[Groups: (CloudBatchParameters, ViewBatchParameters)](
    parameters: Groups, device: torch.device
) -> Groups:
    def move_group(group: Any) -> Any:
        return group._make(tensor.to(device, non_blocking=True) for tensor in group)

    return parameters._make(map(move_group, parameters))
