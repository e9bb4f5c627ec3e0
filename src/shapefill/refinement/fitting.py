"""Fitting each type of primitive to the evidence, starting from the predicted solid."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from shapefill.geometry import primitives as layout
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.primitives import CENTER, HALF_SIZES, THICKNESS, X_PROFILE, Primitive
from shapefill.geometry.transforms import build_basis
from shapefill.geometry.triangles import normalize_vectors
from shapefill.meshing.fields import sample_grid
from shapefill.refinement.cost import COMPLEXITIES, build_probes, compute_cost
from shapefill.refinement.evidence import Evidence

INDICES = np.arange(layout.PARAMETER_COUNT)
ROUND_INDICES = [0, 1, 3, 4, 5, 6, 8]
FREE_INDICES = {
    "box": INDICES[:9],
    "cylinder": np.array(ROUND_INDICES),
    "prism": INDICES[:10],
    "revolution": np.r_[ROUND_INDICES, INDICES[X_PROFILE]],
    "vessel": np.r_[ROUND_INDICES, THICKNESS, INDICES[X_PROFILE]],
    "loft": np.delete(INDICES, THICKNESS),
}
# A solid is no thinner than meshing can represent, and stays near the prior's grid.
BOUNDS = np.repeat([[-9, -2, -3.8, -9, -3, -4], [9, 2, 0.7, 9, -1, 1]], [3, 3, 3, 1, 1, 18], axis=1)
MAX_STEP_COUNT, FINITE_STEP = 10, 1e-3
MIN_IMPROVEMENT = 2.0  # of a step, in the mean cost times the number of probes
WALL_THICKNESS = 0.08  # of the grid's half side, where only one side of a wall is measured
SUPPORT_WEIGHT, STIFFNESS = 0.1, 0.8
MIN_CAVITY_FRACTION = 0.035  # of the points
MAX_START_RATIO = 1.6  # of a start's cost after one step over that of the best start
MIN_COST_RATIO = 0.6  # of a type's fit over that of a simpler type


class Fit(NamedTuple):
    cost: float
    primitive: Primitive

    @property
    def total_cost(self) -> float:
        return self.cost + COMPLEXITIES[self.primitive.type]


def build_penalty_matrix(primitive: Primitive) -> Array:
    """Return the matrix whose product with a change of the parameters is the prior's residuals."""
    identity, sizes = np.eye(layout.PARAMETER_COUNT), np.exp(primitive.parameters[HALF_SIZES])
    stiffness = STIFFNESS * np.clip(sizes[0] / sizes[2], 0.7, 2)
    rows = [0.3 * identity[HALF_SIZES], 0.02 * identity[layout.ROUNDING], 0.4 * identity[THICKNESS]]
    for profile in (identity[X_PROFILE], identity[layout.Y_PROFILE]):
        rows += [stiffness * np.diff(profile, 2, axis=0), 0.06 * profile]
    return np.vstack(rows)


def refine_primitive(
    primitive: Primitive, evidence: Evidence, step_count: int = MAX_STEP_COUNT
) -> Fit:
    """Return the result of iteratively reweighted Levenberg-Marquardt."""
    directions = np.eye(layout.PARAMETER_COUNT)[FREE_INDICES[primitive.type]]
    penalty = build_penalty_matrix(primitive)
    stiffness = directions @ penalty.T @ penalty
    perturbations = FINITE_STEP * np.vstack([0 * INDICES, directions])
    expected = primitive.parameters * (X_PROFILE.start > INDICES)
    expected[THICKNESS] = np.log(WALL_THICKNESS)

    def compute_residuals(parameters: Array) -> Array:
        surfaces, plane = primitive.sample_surfaces(parameters), evidence.plane
        residuals = probes.compute_residuals(*primitive.compute_sdfs(parameters, probes.points))
        heights = plane.compute_heights(surfaces).min(axis=1) if plane else 0 * parameters[:, 0]
        violations = sample_grid(evidence.violations, surfaces)
        return np.column_stack([residuals, violations, heights / evidence.noise])

    for _ in range(step_count):
        tangents = evidence.rays.find_tangents(partial(primitive.compute_sdf, is_filled=True))
        probes = build_probes(evidence, tangents)
        weights = np.append(probes.extend_weights(layout.SAMPLE_COUNT), SUPPORT_WEIGHT)
        parameters = primitive.parameters
        residuals = compute_residuals(parameters + perturbations)
        jacobian = (residuals[1:] - residuals[0]) / FINITE_STEP
        weighted = jacobian * (weights / (1 + residuals[0] ** 2))
        hessian = weighted @ jacobian.T + stiffness @ directions.T
        gradient = weighted @ residuals[0] + stiffness @ (parameters - expected)
        dampings = np.array([0.01, 1, 30])[:, None, None] * np.eye(len(gradient))
        steps = np.linalg.solve(hessian + dampings, -gradient).clip(-1, 1) @ directions
        trials = (parameters + np.vstack([np.outer([0, 2, 4], steps[0]), steps])).clip(*BOUNDS)
        costs = compute_cost(compute_residuals(trials), weights)
        costs += np.square((trials - expected) @ penalty.T).sum(axis=1)
        primitive = replace(primitive, parameters=trials[costs.argmin()])
        if costs[0] - costs.min() < MIN_IMPROVEMENT / len(probes.points):
            break
    return Fit(float(costs.min()), primitive)


def refine_best_start(starts: list[Primitive], evidence: Evidence, round_count: int = 2) -> Fit:
    """Drop the worse `starts` after each of `round_count` steps, and fully refine the best."""
    for ratio in np.linspace(MAX_START_RATIO, 1, round_count):
        trials = [refine_primitive(start, evidence, 1) for start in starts]
        least_cost = min(trial.cost for trial in trials)
        starts = [trial.primitive for trial in trials if trial.cost <= ratio * least_cost]
        if len(starts) == 1:
            break
    return refine_primitive(starts[0], evidence)


def build_box(points: Points, axes: Array) -> Primitive:
    """Return the box around most of (n, 3) `points`, on the rows of `axes`."""
    low, high = np.quantile(points @ axes.T, [0.02, 0.98], axis=0)
    parameters = np.zeros(layout.PARAMETER_COUNT)
    parameters[CENTER] = (low + high) / 2 @ axes
    parameters[HALF_SIZES] = np.log((high - low) / 2 + 0.005)
    return Primitive("box", axes, parameters)


def convert_primitive(primitive: Primitive, type_name: str, shift: int = 0) -> Primitive:
    """Return the start of a fit of `type_name`, whose Z is `primitive`'s axis 2 - `shift`."""
    parameters = primitive.parameters.copy()
    axes = np.roll(primitive.compute_rotations(parameters[None])[0], shift, axis=0).astype(float)
    parameters[layout.ROTATION], parameters[HALF_SIZES] = 0, np.roll(parameters[HALF_SIZES], shift)
    parameters[THICKNESS] = np.log(WALL_THICKNESS)
    converted = Primitive(type_name, axes, parameters)
    if converted.is_round and not primitive.is_round:
        parameters[6] = parameters[6:8].max()
    return converted


def center_on_normals(primitive: Primitive, evidence: Evidence) -> Primitive:
    """Return `primitive` around the line where the measured normals meet, ignoring a handle."""
    parameters = primitive.parameters.copy()
    offsets = evidence.points[: len(evidence.normals)] - parameters[CENTER]
    tangents = np.cross(primitive.axes[2], evidence.normals)
    distances, shift = np.einsum("ij,ij->i", tangents, offsets), np.zeros(3)
    for scale in (0.4, 0.2, 0.1, 0.1):
        weighted = tangents.T / (1 + np.square((distances - tangents @ shift) / scale))
        shift = np.linalg.solve(weighted @ tangents + np.eye(3), weighted @ distances)
    parameters[CENTER] += shift
    radii = np.linalg.norm(np.cross(offsets - shift, primitive.axes[2]), axis=1)
    parameters[6] = np.log(np.quantile(radii, 0.7) + 0.01)
    return replace(primitive, parameters=parameters)


def fit_profile(primitive: Primitive, points: Points) -> Primitive:
    """Return `primitive` with the profile of the outermost of (n, 3) `points` at each height."""
    parameters, last = primitive.parameters.copy(), layout.KNOT_COUNT - 1
    x, y, z = primitive.axes @ (points - parameters[CENTER]).T
    knots = np.rint((z / np.exp(parameters[8]) + 1) * last / 2).clip(0, last)
    widths = np.abs([np.hypot(x, y)] * 2 if primitive.is_round else [x, y]) + 0.01
    present, quantile = np.unique(knots), 0.7 if primitive.is_round else 0.85
    rings = (np.sort(widths[:, knots == knot]) for knot in present)
    outer = np.log([ring[:, round(quantile * (ring.shape[1] - 1))] for ring in rings])
    for axis, profile in enumerate((X_PROFILE, layout.Y_PROFILE)):
        parameters[profile] = np.interp(range(last + 1), present, outer[:, axis])
        parameters[profile] -= parameters[6 + axis]
    return replace(primitive, parameters=parameters)


def fit_primitives(evidence: Evidence) -> list[Primitive]:
    """Return a fit of each type that may be the best. General types start from simpler ones."""
    points = np.vstack([evidence.prior_points, evidence.points[: len(evidence.prior_points) // 2]])
    principal, sample = np.linalg.eigh(np.cov(evidence.prior_points.T))[1].T, evidence.subsample()
    principal[0] = np.cross(principal[1], principal[2])
    fits: dict[str, Fit] = {}

    def may_lower_cost(type_name: str, *simpler_types: str) -> bool:
        bound = COMPLEXITIES[type_name] + MIN_COST_RATIO * min(fits[t].cost for t in simpler_types)
        return bound < min(fit.total_cost for fit in fits.values())

    bounds = [build_box(points, axes) for axes in (np.eye(3), principal)]
    fits["box"] = refine_best_start(bounds, sample)
    box = fits["box"].primitive
    upright = center_on_normals(convert_primitive(bounds[0], "cylinder"), evidence)
    axis = np.linalg.eigh(evidence.normals.T @ evidence.normals)[1][:, 0]
    oblique = convert_primitive(build_box(points, build_basis(axis)), "cylinder")
    starts = [convert_primitive(box, "cylinder", shift) for shift in range(3)]
    starts = [upright, center_on_normals(oblique, evidence), *starts]
    fits["cylinder"] = refine_best_start(starts, sample)
    if may_lower_cost("prism", "box"):
        starts = [convert_primitive(box, "prism", shift) for shift in range(3)]
        fits["prism"] = refine_best_start(starts, sample)
    if may_lower_cost("revolution", "cylinder"):
        starts = [convert_primitive(p, "revolution") for p in (fits["cylinder"].primitive, upright)]
        starts = [*(fit_profile(start, points) for start in starts), starts[0]]
        fits["revolution"] = refine_best_start(starts, sample)
        cup, vessel = (
            convert_primitive(p, "vessel") for p in (upright, fits["revolution"].primitive)
        )
        bowl = fit_profile(cup, points)
        depths = np.minimum(*(start.compute_sdf(evidence.points, True) for start in (bowl, vessel)))
        if np.mean(depths < -WALL_THICKNESS / 2) > MIN_CAVITY_FRACTION:
            fit = refine_best_start([cup, bowl, vessel, flip_primitive(vessel)], sample, 3)
            fits |= {"vessel": fit} if shows_cavity(fit.primitive, evidence) else {}
    if may_lower_cost("loft", *fits):
        prism = fits.get("prism", fits["box"]).primitive
        long_axis = 2 - int(box.parameters[HALF_SIZES].argmax())
        starts = [convert_primitive(prism, "loft"), convert_primitive(box, "loft", long_axis)]
        fits["loft"] = refine_best_start([fit_profile(start, points) for start in starts], sample)
    return [fit.primitive for fit in fits.values()]


def shows_cavity(vessel: Primitive, evidence: Evidence) -> bool:
    """Return whether some points lie on the inner wall of `vessel`, seen through its opening."""
    points = evidence.points[: len(evidence.normals)]
    axis = vessel.compute_rotations(vessel.parameters[None])[0, 2]
    radial = normalize_vectors(np.cross(np.cross(axis, points - vessel.parameters[CENTER]), axis))
    is_inward = np.einsum("ij,ij->i", radial, evidence.normals) < -0.5
    is_visible = evidence.rays_to_sensor is None or evidence.rays_to_sensor @ axis > 0.1
    is_on_wall = np.abs(vessel.compute_sdf(points)) < evidence.noise
    return bool(np.mean(is_inward & is_visible & is_on_wall) > MIN_CAVITY_FRACTION)


def flip_primitive(primitive: Primitive) -> Primitive:
    """Return the same revolution, with its +Z reversed."""
    parameters = primitive.parameters.copy()
    parameters[X_PROFILE] = parameters[X_PROFILE][::-1].copy()
    return Primitive(primitive.type, build_basis(-primitive.axes[2]), parameters)
