"""The vertebrae of a complete spine, from a CT label map or a mesh, in any rotation."""

import logging
from dataclasses import replace

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import LabelMap, Shape
from shapefill.geometry.surfaces import compute_label_sdf
from shapefill.geometry.triangles import label_components
from shapefill.io.faces import is_closed_mesh, weld_seams
from shapefill.io.label_maps import convert_to_label_map
from shapefill.morphometry.landmarks import select_arch
from shapefill.morphometry.vertebra import Vertebra, compute_part_volumes, fit_vertebra

VOXELS_PER_SIZE = 28  # of an SDF, along `Vertebra.size`
MAX_CORE_RADIUS = 0.38  # RMS, in units of `Vertebra.size`; several bodies exceed it

logger = logging.getLogger(__name__)


def find_defect(vertebra: Vertebra, label: int, image: LabelMap | None) -> str | None:
    """Return why `vertebra`, which has `label` in `image`, is not one whole vertebra, or None."""
    if image:
        areas = abs(np.linalg.det(image.affine)) / np.linalg.norm(image.affine[:3, :3], axis=0)
        counts = [[(image.labels.take(end, k) == label).sum() for k in range(3)] for end in (0, -1)]
        if np.max(areas * counts) > 0.25 * vertebra.size**2:
            return "the image's border cuts it"
    if np.linalg.norm(vertebra.core.std(axis=0)) > MAX_CORE_RADIUS * vertebra.size:
        return "it is not one vertebra; give each its own label"
    return None


def name_levels(labels: list[int], shape: Shape) -> list[str]:
    """Return the names of `labels`, from the head down: the file's, or else by their numbers."""
    if "label" not in shape.fields:
        prefix = "L" if len(labels) == 5 else "part "
        return [f"{prefix}{number}" for number in range(1, len(labels) + 1)]
    # L1 to L6 are 1 to 6 here, and 20 to 25 in VerSe. A single 1 is a binary mask.
    offset = 0 if max(labels) <= 6 else 19
    is_numbered = labels == sorted(labels) and shape.fields["label"].max() > 1
    names = [
        f"L{label - offset}" if is_numbered and 1 <= label - offset <= 6 else f"label {label}"
        for label in labels
    ]
    given = [shape.image.names.get(label, "") if shape.image else "" for label in labels]
    is_usable = len(set(given)) == len(given) and all(n and "Segment_" not in n for n in given)
    return given if is_usable else names


def fit_vertebrae(shape: Shape) -> tuple[dict[int, Vertebra], Array]:
    """Return a label map's or a mesh's parts by label, without specks, and the spine's axis."""
    if not (is_closed_mesh(shape := weld_seams(shape)) or (shape.image and shape.faces is None)):
        raise InputError("is a point cloud or an open mesh, which has no volume")
    labeled, faces = shape, shape.faces
    if faces is not None:  # a mesh without labels gets one for each connected surface
        surfaces = label_components(faces[:, :2].ravel(), faces[:, 1:].ravel(), len(shape.points))
        labels = np.maximum(shape.fields.get("label", 1 + surfaces), 1)
        labeled = Shape(shape.points, faces, {"label": labels}, space="RAS")
    if not (volumes := compute_part_volumes(labeled)):
        raise InputError("has no labeled voxel or closed surface")
    volumes = {label: v for label, v in volumes.items() if v > max(volumes.values()) / 50}
    centers = np.array([labeled.points[labeled.fields["label"] == n].mean(axis=0) for n in volumes])
    # A spine's axis joins its levels, and a single vertebra is flattest along it.
    up = np.linalg.eigh(np.cov(labeled.points.T))[1][:, 0]
    if len(volumes) > 1:
        up = np.linalg.eigh(np.cov(centers.T))[1][:, 2]
        up *= np.sign((centers[0] - centers[-1]) @ up) or 1
    image = labeled.image or convert_to_label_map(labeled)
    spacing = np.cbrt(np.median(list(volumes.values()))) / VOXELS_PER_SIZE
    sdfs = {label: compute_label_sdf(image, label, np.eye(4), spacing) for label in volumes}
    if not (solid_labels := [label for label, sdf in sdfs.items() if sdf.values.min() < 0]):
        raise InputError("is too thin to be a vertebra; `complete` takes a sweep")
    return {label: fit_vertebra(sdfs[label], volumes[label], up) for label in solid_labels}, up


def extract_vertebrae(shape: Shape) -> dict[str, Vertebra]:
    """Return the whole vertebrae of `shape` by name, from the head down, or raise InputError."""
    parts, up = fit_vertebrae(shape)
    defects = {label: find_defect(part, label, shape.image) for label, part in parts.items()}
    message = "; ".join(f"label {n} is not measured: {text}" for n, text in defects.items() if text)
    if all(defects.values()):
        raise InputError(message)
    if message:
        logger.warning(message)
    parts = {label: part for label, part in parts.items() if not defects[label]}
    # The spinous process lies below the rest of the arch.
    heights = [[v.local_surface[select_arch(v, k), 2] for k in (0, 1)] for v in parts.values()]
    sign = -1 if sum(a.mean() - b.mean() for a, b in heights if len(a) and len(b)) > 0 else 1
    labels = sorted(parts, key=lambda label: -sign * parts[label].center @ up)
    oriented = [replace(parts[n], axes=parts[n].axes * [[1], [sign], [sign]]) for n in labels]
    return dict(zip(name_levels(labels, shape), oriented, strict=True))
