"""Every random choice of a batch, except the noise of single points.

Each tensor has the batch as its first dimension; comments give the others. Lengths are in the
world frame, and angles in radians.
"""

from typing import NamedTuple

from torch import Tensor

HOLE_COUNT = 4
CUT_SAMPLE_COUNT = 1024  # the points among which `CloudParameters.cut_rank` counts
MAX_OUTLIER_COUNT = 256


class ShapeParameters(NamedTuple):
    """The choice of a stored shape, and its augmentation."""

    store_index: Tensor
    to_world: Tensor  # (3, 3) linear map from the shape frame
    to_shape: Tensor  # (3, 3) its inverse
    distance_scale: Tensor  # the geometric mean of the scales of `to_world`
    half_height: Tensor  # in the shape frame
    height_warp: Tensor  # see `warp_height`


class CloudParameters(NamedTuple):
    """The points that are removed from a scan or added to it, and noise that no camera explains."""

    is_whole: Tensor  # the scan starts from the whole surface, and not from the views
    is_cut: Tensor
    cut_normal: Tensor  # (3,)
    cut_rank: Tensor  # the cutting plane's position, as a rank along `cut_normal`
    hole_radii: Tensor  # (4,) of balls centered on the surface
    point_count: Tensor  # the expected maximum; 0 for an empty scan
    deviation: Tensor
    drift_amplitude: Tensor
    drift_frequencies: Tensor  # (3, 3)
    drift_phases: Tensor  # (3,)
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
    floor_radius: Tensor  # within which the table remains in the scan


class ViewParameters(NamedTuple):
    """Depth cameras that face the origin. Every example of a batch has the same number."""

    positions: Tensor  # (views, 3)
    pose_errors: Tensor  # (views, 3)
    border: Tensor  # (views, 3) the normal and the offset of the line at which the image ends
    sensor_severity: Tensor  # 0 for exact depths, and about 0.7 for a consumer camera's
    mask_severity: Tensor
    max_error: Tensor  # of the points that outlier removal keeps
    ring_spacing: Tensor  # the rows of pixels from one LiDAR ring to the next; 1 for a camera


class ConditionParameters(NamedTuple):
    """What the network is given besides the scan's points."""

    has_sensor: Tensor
    has_depth: Tensor  # the depth images
    has_mask: Tensor
    has_support: Tensor  # the plane under the object
    support_error: Tensor  # of its height
    sigma: Tensor  # the noise level of the occupancy input; 0 for no such input


class BatchParameters(NamedTuple):
    shape: ShapeParameters
    frame: FrameParameters
    condition: ConditionParameters
    layout: LayoutParameters
    views: ViewParameters
    cloud: CloudParameters
