"""The hypotheses of an object's solid, from simple to free, and the choice among them."""

from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.special import expit

from shapefill.completion.preprocessing import PreprocessedScan
from shapefill.completion.result import Completion
from shapefill.completion.solid import SolidEstimate
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.planes import Plane
from shapefill.geometry.primitives import CENTER, HALF_SIZES, Primitive
from shapefill.geometry.surfaces import ScalarGrid
from shapefill.meshing.fields import erode_solid, round_to_voxels, sample_grid
from shapefill.refinement.cost import COMPLEXITIES, build_probes, compute_cost
from shapefill.refinement.evidence import MAX_DEVIATION, Evidence, collect_evidence
from shapefill.refinement.fitting import fit_primitives, refine_primitive
from shapefill.refinement.warping import warp_solid

# Of the prediction itself; more with masks, whose silhouettes can contradict a wrong primitive.
FREE_COMPLEXITY, MASK_COMPLEXITY = 0.65, 0.47
MASKED_UNCERTAINTY_FACTOR = 0.5  # of a primitive, over that of the prediction
PART_COMPLEXITY = 2.0  # of parts that keep the whole prediction
MAX_EXCESS = 0.15  # of a primitive's volume, far outside the prediction
MAX_PART_GAIN = 0.8  # by which parts can lower the cost of a primitive
MIN_PART_HEIGHT, PART_RADIUS = 1.5, 4  # voxels
MAX_EXACT_NOISE = 0.05  # voxels; meshing follows every point of a scan with less
MIN_PART_FRACTION = 0.01  # of the points or the rays, which must lie on a part


class Hypothesis(NamedTuple):
    """The union of a primitive and a signed distance grid. Either may be absent."""

    primitive: Primitive | None
    grid: ScalarGrid | None
    complexity: float

    def compute_sdf(self, points: Points, is_filled: bool = False) -> Array:
        distances = sample_grid(self.grid, points) if self.grid else np.full(len(points), np.inf)
        if self.primitive is None:
            return distances
        return np.minimum(distances, self.primitive.compute_sdf(points, is_filled))

    def compute_cost(self, evidence: Evidence) -> float:
        tangents = evidence.rays.find_tangents(partial(self.compute_sdf, is_filled=True))
        probes, surface = build_probes(evidence, tangents), evidence.prior_points
        if self.primitive:
            surface = self.primitive.sample_surfaces(self.primitive.parameters[None])[0]
        distances = [self.compute_sdf(probes.points, is_filled) for is_filled in (False, True)]
        violations = sample_grid(evidence.violations, surface)
        residuals = np.r_[probes.compute_residuals(*distances), violations]
        return self.complexity + float(compute_cost(residuals, probes.extend_weights(len(surface))))


def refine_completion(completion: Completion, scan: PreprocessedScan) -> Completion:
    """Return `completion` with the hypothesis of least cost as its solid, if it has a solid."""
    if (solid := completion.solid) is None or solid.sdf.values.min() >= 0:
        return completion
    sdf = compute_solid_sdf(solid)
    evidence = collect_evidence(solid, sdf, scan)
    solid = warp_solid(solid, sdf, evidence)
    sdf, is_silhouette = compute_solid_sdf(solid), evidence.rays.is_silhouette
    occlusion = float(np.mean(~is_silhouette)) if len(is_silhouette) else 0
    # The prior is least reliable behind an occluder.
    complexity = FREE_COMPLEXITY + MASK_COMPLEXITY * (1 + 2 * occlusion) * (len(is_silhouette) > 0)
    least_cost, best = select_hypothesis(sdf, complexity, evidence)
    if best.primitive and (plane := scan.support_plane):
        plane = plane.transform(np.linalg.inv(solid.pose))
        best = best._replace(primitive=extend_to_support(best.primitive, evidence, plane))
    if evidence.scan_noise > MAX_EXACT_NOISE * sdf.spacing and (best.primitive or scan.cloud.views):
        solid = replace(solid, noise=evidence.scan_noise)
    if best.primitive:
        values = best.compute_sdf(sdf.list_centers()).reshape(sdf.values.shape) - solid.dilation
        sdf = replace(sdf, values=values.clip(-sdf.spacing, sdf.spacing).astype(np.float32))
        factor = MASKED_UNCERTAINTY_FACTOR if len(is_silhouette) else 1
        uncertainty = replace(sdf, values=factor * solid.uncertainty.values)
        solid = replace(solid, sdf=sdf, uncertainty=uncertainty)
        solid = replace(solid, primitive=best.primitive, parts=best.grid)
    fit = float(expit(2 * (completion.fit - least_cost - occlusion + 1)))
    return replace(completion, solid=solid, fit=fit)


def select_hypothesis(
    sdf: ScalarGrid, free_complexity: float, evidence: Evidence
) -> tuple[float, Hypothesis]:
    """Return the least cost and its hypothesis: `sdf` itself, or a primitive with parts of it."""
    tangents = evidence.rays.find_tangents(partial(sample_grid, sdf))

    def score_primitive(primitive: Primitive) -> tuple[float, Hypothesis]:
        plain = Hypothesis(primitive, None, COMPLEXITIES[primitive.type])
        return plain.compute_cost(evidence), plain

    def score_with_parts(cost: float, plain: Hypothesis) -> tuple[float, Hypothesis]:
        """Return `plain` with its parts, whatever their complexity, if they fit the evidence."""
        hypothesis = add_parts(plain, sdf, tangents, evidence)
        total = hypothesis.compute_cost(evidence) if hypothesis.grid else cost
        is_better = total - hypothesis.complexity < cost - plain.complexity
        return (total, hypothesis) if is_better else (cost, plain)

    def is_near_prediction(primitive: Primitive) -> bool:
        """A box matches the points of a desk, but fills the space that is predicted under it."""
        heights = sdf.values.ravel()[primitive.compute_sdf(sdf.list_centers()) < sdf.spacing / 2]
        return bool(np.sum(heights > MAX_DEVIATION * sdf.spacing) <= MAX_EXCESS * len(heights))

    free = Hypothesis(None, sdf, free_complexity)
    # Silhouettes, where there are any, bound a primitive better than the prediction does.
    primitives = [p for p in fit_primitives(evidence) if len(tangents) or is_near_prediction(p)]
    best = free.compute_cost(evidence), free
    for cost, plain in sorted(map(score_primitive, primitives), key=itemgetter(0)):
        if cost < best[0] + MAX_PART_GAIN:
            best = min(best, score_with_parts(cost, plain), key=itemgetter(0))
    if primitive := best[1].primitive:  # the search has used only a sample of the evidence
        return score_with_parts(*score_primitive(refine_primitive(primitive, evidence).primitive))
    return best


def extend_to_support(primitive: Primitive, evidence: Evidence, plane: Plane) -> Primitive:
    """Return a straight `primitive` extended to `plane`, if it was only seen from above."""
    rays, parameters = evidence.rays_to_sensor, primitive.parameters.copy()
    cosines = np.abs(primitive.compute_rotations(parameters[None])[0] @ plane.normal)
    axis = int(cosines.argmax()) if primitive.type == "box" else 2
    is_overhead = rays is not None and min((rays @ plane.normal).min(), cosines[axis]) > 0.95
    half_height = np.exp(parameters[HALF_SIZES][axis])
    distance = plane.compute_heights(parameters[CENTER]) - half_height
    if is_overhead and distance > 0 and not primitive.has_profile:
        parameters[HALF_SIZES][axis] = np.log(half_height + distance / 2)
        parameters[CENTER] -= plane.normal * distance / 2
    return replace(primitive, parameters=parameters)


def compute_solid_sdf(solid: SolidEstimate) -> ScalarGrid:
    """Return the signed distance to `solid` without its dilation, over the whole grid."""
    distances = erode_solid(solid.sdf.values / solid.sdf.spacing, 0) * solid.sdf.spacing
    return replace(solid.sdf, values=distances + solid.dilation)


def add_parts(
    plain: Hypothesis, sdf: ScalarGrid, tangents: Points, evidence: Evidence
) -> Hypothesis:
    """Return `plain` with the parts of the predicted `sdf` that were measured outside it.

    `tangents` are those of the evidence's rays to `sdf`.
    """
    rays, compute_heights = evidence.rays, partial(plain.compute_sdf, is_filled=True)
    min_height = max(MIN_PART_HEIGHT * sdf.spacing, 2 * evidence.noise)
    heights = compute_heights(sdf.list_centers()).reshape(sdf.values.shape)
    is_outside = (heights > min_height) & (sdf.values < sdf.spacing)
    components = ndimage.label(is_outside, np.ones((3, 3, 3)))[0]

    is_missed = compute_heights(rays.find_tangents(compute_heights)) > min_height
    tangents = tangents[is_missed]
    fractions, is_seed = np.zeros(components.max() + 1), np.zeros(heights.shape, bool)
    for points, count in ((evidence.points, len(evidence.points)), (tangents, 3 * len(is_missed))):
        indices = tuple(round_to_voxels((points - sdf.origin) / sdf.spacing, is_seed.shape).T)
        fractions += np.bincount(components[indices], minlength=len(fractions)) / max(count, 1)
        is_seed[indices] = True
    is_part = np.r_[False, fractions[1:] > MIN_PART_FRACTION][components]
    if not is_part.any():
        return plain
    is_part &= ndimage.distance_transform_edt(~(is_seed & is_part)) < PART_RADIUS
    region = replace(sdf, values=(ndimage.distance_transform_edt(~is_part) - 1.5) * sdf.spacing)
    surfaces = (evidence.prior_points, evidence.points)
    fraction = max(np.mean(sample_grid(region, points) < 0) for points in surfaces)
    # A part is extruded back to the primitive, but not into its cavity.
    lifts = np.gradient(heights, sdf.spacing) * (min_height - heights).clip(0) / sdf.spacing
    sources = np.moveaxis(np.indices(heights.shape) + lifts, 0, -1) * sdf.spacing + sdf.origin
    values = sample_grid(replace(sdf, values=np.maximum(sdf.values, region.values)), sources)
    parts = replace(sdf, values=np.maximum(values, -heights - sdf.spacing / 2).astype(np.float32))
    return Hypothesis(plain.primitive, parts, plain.complexity + PART_COMPLEXITY * fraction)
