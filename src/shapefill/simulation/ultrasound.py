"""Simulated ultrasound sweeps of a spine, from the back. Lengths are in millimeters.

Shadowing, incidence and noise follow Shape Completion in the Dark (Gafencu et al. 2024).
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.shape import Shape
from shapefill.geometry.surfaces import compute_part_sdfs, sample_zero_level
from shapefill.geometry.transforms import build_basis, build_similarity, compute_box_center
from shapefill.simulation import artifacts

FROM_RAS = np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]])
"""Rotates RAS into a prior's frame, where +X is anterior and is the beam's direction."""

LENGTH_RANGE = (20, 1000)


@dataclass(frozen=True)
class SweepConfig:
    """One pass of a probe. The defaults are those of a deep robotic sweep."""

    depth: float = 55.0  # imaging depth below the tips of the spinous processes
    follows_curvature: bool = True  # whether `depth` is measured from the local tips
    width: float = 120.0
    fan_angle: float = 0.0  # the probe is also tilted by this angle to each side, in radians
    min_cosine: float = 0.2  # of the angle of incidence; below it, bone returns no echo
    shadow_width: float = 0.0  # lateral extension of acoustic shadows
    dropout_count: int = 0  # regions where the probe lost contact
    drift: float = 0.0  # low-frequency tracking error
    noise: float = 0.5
    lateral_blur: float = 0.0  # standard deviation of an echo across the beam
    false_echo_fraction: float = 0.0
    echo_spacing: float = 1.0  # the distance between echoes on the surface
    beam_tilt: float = 0.0  # toward +Y, in radians
    lateral_offset: float = 0.0  # of the sweep's center from the midline, toward +Y
    depth_offset: float = 0.0  # a calibration error along the beam
    depth_scale: float = 1.0  # the assumed speed of sound over the true one
    thoracic_overrun: float = 0.0  # how far the sweep continues over T12
    sacral_overrun: float = 0.0
    sweep_axis: int = 2  # 2 if the probe moves along the spine, and 1 if across it
    frame_spacing: float = 0.0  # between tracked B-scans; 0 for a compounded volume
    voxel_size: float = 0.0  # of the segmentation; 0 for echoes that are not on a lattice
    slab_radii: tuple[float, float, float] = (0, 0, 0)  # the extent of a segmented echo
    keeps_boundary_only: bool = False  # of the segmented slab


def sample_sweep_config(rng: Generator) -> SweepConfig:
    """Return random settings, from a deep robotic sweep to a shallow handheld one."""

    def sample_or_zero(probability: float, low: float, high: float) -> float:
        return rng.uniform(low, high) * (rng.random() < probability)

    is_handheld = float(rng.random() < 0.45)
    config = SweepConfig(
        depth=rng.uniform(27, 42) if rng.random() < 0.4 else rng.uniform(42, 75),
        follows_curvature=rng.random() < 0.55,
        width=rng.uniform(55, 85) if rng.random() < 0.55 else rng.uniform(85, 130),
        fan_angle=sample_or_zero(0.3, 0.15, 0.6),
        min_cosine=rng.uniform(0, 0.35) + sample_or_zero(is_handheld, 0, 0.3),
        shadow_width=sample_or_zero(0.1 + 0.4 * is_handheld, 2, 4),
        dropout_count=int(sample_or_zero(0.1 + 0.8 * is_handheld, 1, 9)),
        drift=sample_or_zero(is_handheld, 0, 1.5),
        noise=rng.uniform(0.2, 0.7) + sample_or_zero(is_handheld, 0, 0.7),
        lateral_blur=sample_or_zero(0.2, 0.5, 2),
        false_echo_fraction=sample_or_zero(0.15 + 0.7 * is_handheld, 0, 0.06),
        echo_spacing=rng.uniform(1.1, 2.2),
        depth_offset=rng.normal(0, 0.7) * (rng.random() < 0.3),
        depth_scale=1 + rng.normal(0, 0.02) * (rng.random() < 0.3),
        thoracic_overrun=sample_or_zero(0.15, 1, 20),
        sacral_overrun=sample_or_zero(0.15, 4, 20),
        sweep_axis=2 if rng.random() < 0.75 else 1,
    )
    if rng.random() < 0.12:  # a paramedian sweep, with the probe tilted toward the midline
        side = rng.choice([-1, 1])
        offset = config.width / 2 - rng.uniform(3, 15)
        tilt = -side * rng.uniform(0, 0.4)
        config = replace(config, lateral_offset=side * offset, beam_tilt=tilt)
    recording = rng.choice(["points", "B-scans", "voxels", "slab"], p=[0.48, 0.15, 0.05, 0.32])
    if recording == "B-scans":
        return replace(config, frame_spacing=rng.uniform(1.5, 6))
    if recording == "points":
        return config
    config = replace(config, voxel_size=rng.uniform(1, 1.6), echo_spacing=1.4, lateral_blur=0)
    if recording == "voxels":
        return config
    # The pulse length, the beam's width and the slice thickness, which is the largest.
    axial, lateral, elevational = rng.uniform([1, 1, 1.5], [2.8, 3.5, 5.5])
    across = (lateral, elevational) if config.sweep_axis == 2 else (elevational, lateral)
    return replace(
        config,
        slab_radii=(axial, *across),
        keeps_boundary_only=rng.random() < 0.4,
        depth_offset=config.depth_offset + rng.uniform(-0.3, 0.5) * axial,
        noise=0.5 * config.noise,  # compounding averages the frames
        false_echo_fraction=0.1 * config.false_echo_fraction,
    )


def find_echo_indices(
    points: Points, normals: Points, beam: Array, config: SweepConfig, pixel_size: float
) -> Array:
    """Return the indices of the unoccluded points whose incidence is within `config.min_cosine`."""
    axes = build_basis(beam).astype(np.float32)
    cosine = normals @ -axes[2]
    front_facing = np.flatnonzero(cosine > 0)
    lateral, elevation, depth = axes @ points[front_facing].T
    column, row = (((axis - axis.min()) / pixel_size).astype(int) for axis in (lateral, elevation))
    depth_buffer = np.full((column.max() + 1, row.max() + 1), np.inf, np.float32)
    pixels = column * depth_buffer.shape[1] + row
    np.minimum.at(depth_buffer.ravel(), pixels, depth)
    is_visible = depth < depth_buffer.ravel()[pixels] + 1.5 * pixel_size
    is_visible &= cosine[front_facing] > config.min_cosine
    if config.shadow_width:
        filter_size = (1 + 2 * round(config.shadow_width / pixel_size), 1)
        shadow_depths = ndimage.minimum_filter(depth_buffer, filter_size)
        is_visible &= depth < shadow_depths.ravel()[pixels] + 4 * config.shadow_width
    return front_facing[is_visible]


def crop_to_field_of_view(scan: Points, config: SweepConfig, rng: Generator) -> Points:
    """Return the points within the sweep's depth and width, and outside its dropouts."""
    depth, lateral, height = scan.T
    skin_depth = np.quantile(depth, 0.01)
    if config.follows_curvature:
        slabs = ((height - height.min()) / 10).astype(int)
        tip_depths = np.full(slabs.max() + 1, depth.max())
        np.minimum.at(tip_depths, slabs, depth)
        skin_depth = ndimage.uniform_filter1d(ndimage.minimum_filter1d(tip_depths, 4), 3)[slabs]
    mask = depth < skin_depth + config.depth + (0 if config.follows_curvature else 8)
    center = np.median(lateral) + config.lateral_offset + rng.normal(0, 3)
    mask &= np.abs(lateral - center) < config.width / 2
    for _, y, z in rng.choice(scan, config.dropout_count):
        radii = rng.uniform(6, 18, 2) if rng.random() < 0.7 else (1e3, rng.uniform(2, 9))
        mask &= ((lateral - y) / radii[0]) ** 2 + ((height - z) / radii[1]) ** 2 > 1
    return scan[mask] if mask.any() else scan


def add_measurement_errors(scan: Points, config: SweepConfig, rng: Generator) -> Points:
    """Return `scan` with calibration errors, drift and noise, followed by false echoes."""
    depth_errors = config.depth_offset + (config.depth_scale - 1) * (scan[:, 0] - scan[:, 0].min())
    scan = scan + np.outer(depth_errors, [1, 0, 0])
    phase = scan[:, 2:] * (2 * np.pi / rng.uniform(60, 250, 3)) + rng.uniform(0, 2 * np.pi, 3)
    scan = scan + 1.4 * config.drift * np.sin(phase)
    blur = [0, config.lateral_blur, config.lateral_blur]
    scan += rng.normal(size=scan.shape) * np.hypot(config.noise, blur)
    # False echoes, from fascia and reverberation, are either clustered or scattered.
    count = int(config.false_echo_fraction * len(scan))
    cluster_count = 1 + rng.integers(8) if rng.random() < 0.5 else 1 + count
    centers = rng.choice(scan, cluster_count)
    centers = centers + rng.normal([-5, 0, 0], [9, 5, 5], (cluster_count, 3))
    return np.concatenate([scan, rng.choice(centers, count) + rng.normal(0, 2, (count, 3))])


def simulate_echoes(
    points: Points, normals: Points, spacing: float, config: SweepConfig, rng: Generator
) -> Points:
    """Return the (m, 3) echoes of one sweep.

    `points` and `normals` are (n, 3) surface samples `spacing` apart, with +X anterior and +Z
    superior.
    """
    beam = np.array([1, *rng.normal([np.tan(config.beam_tilt), 0], [0.07, 0.1])])
    tilts = [0, -config.fan_angle, config.fan_angle] if config.fan_angle else [0]
    is_visible = np.zeros(len(points), bool)
    for tilt in tilts:
        tilted_beam = beam + np.array([0, tilt, 0])
        is_visible[find_echo_indices(points, normals, tilted_beam, config, 1.3 * spacing)] = True
    points, normals = points[is_visible], normals[is_visible]
    # Samples that are farther apart than the echoes get more on their tangent planes.
    extra_count = int(max((spacing / config.echo_spacing) ** 2 - 1, 0) * len(points))
    indices = np.resize(rng.permutation(len(points)), extra_count)
    offsets, normals = rng.uniform(-spacing / 2, spacing / 2, (extra_count, 3)), normals[indices]
    offsets -= normals * (offsets * normals).sum(axis=1, keepdims=True)
    echoes = np.concatenate([points, points[indices] + offsets])
    bones = [echoes]
    if config.thoracic_overrun:
        bones.append(artifacts.simulate_thoracic_echoes(echoes, config.thoracic_overrun, rng))
    if config.sacral_overrun:
        spacing = min(spacing, config.echo_spacing)
        bones.append(artifacts.simulate_sacral_echoes(echoes, config.sacral_overrun, spacing, rng))
    scan = crop_to_field_of_view(np.concatenate(bones), config, rng)
    scan = add_measurement_errors(scan, config, rng)
    if config.frame_spacing:
        scan = artifacts.sample_b_scans(scan, config.frame_spacing, config.sweep_axis, rng)
    if config.voxel_size:
        slab = config.slab_radii, config.keeps_boundary_only
        scan = artifacts.voxelize_echoes(scan, config.voxel_size, *slab, rng)
    return scan


def simulate_ultrasound_scan(
    shape: Shape, rng: Generator, config: SweepConfig | None = None
) -> Shape:
    """Return a sweep of a label map or a mesh in RAS or LPS millimeters.

    Without `config`, the sweep's settings are random.
    """
    length = np.ptp(shape.points, axis=0).max()
    if not LENGTH_RANGE[0] < length < LENGTH_RANGE[1]:
        raise InputError(
            f"the shape is {length:.3g} long; ultrasound simulation requires a spine in "
            f"millimeters, {LENGTH_RANGE[0]} to {LENGTH_RANGE[1]} long"
        )
    sdfs = compute_part_sdfs(shape, build_similarity(FROM_RAS), 1.0)
    if not sdfs:
        raise InputError("the shape is too thin to return an echo")
    points, normals = map(np.concatenate, zip(*map(sample_zero_level, sdfs.values()), strict=True))
    # Without a space tag, anterior is the side with more volume, by the divergence theorem.
    first_moment = (points[:, 0] - compute_box_center(points)[0]) ** 2 @ normals[:, 0]
    is_x_anterior = shape.space != "LPS" if shape.space or shape.image else first_moment > 0
    signs = np.array([1, 1, 1] if is_x_anterior else [-1, -1, 1], np.int8)
    config = config or sample_sweep_config(rng)
    scan = simulate_echoes(points * signs, normals * signs, 1.0, config, rng)
    return Shape((scan * signs) @ FROM_RAS, space=shape.space)
