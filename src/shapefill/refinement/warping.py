"""A smooth deformation of the predicted solid toward the points and the silhouettes."""

from dataclasses import replace
from functools import partial

import numpy as np

from shapefill.completion.solid import SolidEstimate
from shapefill.geometry.surfaces import ScalarGrid
from shapefill.geometry.triangles import normalize_vectors
from shapefill.meshing.fields import extend_values, sample_field, sample_gradient, sample_grid
from shapefill.refinement.cost import build_probes
from shapefill.refinement.evidence import Evidence

# In voxels:
SIGMAS = (3.0, 2.0, 2.0)  # of each step's smoothness
MAX_DISTANCE = 3.0


def warp_solid(solid: SolidEstimate, sdf: ScalarGrid, evidence: Evidence) -> SolidEstimate:
    """Return `solid`, whose signed distance is `sdf`, after the deformation.

    A displacement moves both sides of a thin part, where an offset of the distance would erase it.
    """
    shape, warped = sdf.values.shape, sdf
    voxels = np.argwhere(sdf.values < (MAX_DISTANCE + 2) * sdf.spacing)
    sources, band = voxels.astype(np.float32), tuple(voxels.T)
    for sigma in SIGMAS:
        tangents = evidence.rays.find_tangents(partial(sample_grid, warped))
        probes = build_probes(evidence, tangents)
        distances = sample_grid(warped, probes.points)
        residuals = probes.compute_residuals(distances, distances) * probes.deviations / sdf.spacing
        is_used = (probes.is_ray | (probes.targets > 0)) & (np.abs(residuals) < MAX_DISTANCE)
        is_used &= residuals != 0  # the contour of an occluder constrains only one side
        if not is_used.any():
            break
        points = (probes.points[is_used] - sdf.origin) / sdf.spacing
        normals = normalize_vectors(sample_gradient(warped.values, points, 1.0))
        displacements = extend_values(points, residuals[is_used, None] * normals, shape, sigma)
        sources -= np.moveaxis(displacements, 0, -1)[band]
        warped = replace(sdf, values=sdf.values.copy())
        warped.values[band] = sample_field(sdf.values, sources)
    values = solid.sdf.values.copy()
    values[band] = sample_field(solid.sdf.values, sources)
    return replace(solid, sdf=replace(sdf, values=values))
