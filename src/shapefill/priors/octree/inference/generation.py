"""Meshes from an octree prior's networks, and unconditional sampling."""

from dataclasses import replace

import numpy as np
import torch

from shapefill.errors import NoFit
from shapefill.geometry.shape import Shape
from shapefill.geometry.surfaces import extract_labeled_mesh
from shapefill.geometry.transforms import transform_points
from shapefill.models.devices import select_device
from shapefill.priors.networks import get_network
from shapefill.priors.octree.config import OctreePrior
from shapefill.priors.octree.model.networks import OctreeNetworks
from shapefill.priors.octree.model.stages import PartSdfs, sample_part_sdfs
from shapefill.progress import Progress


def get_networks(prior: OctreePrior, device: str) -> OctreeNetworks:
    """Return the prior's cached networks on `device`."""
    return get_network(prior, OctreeNetworks, select_device(device))


def extract_mesh(part_sdfs: PartSdfs) -> Shape:
    """Return one closed surface for each label, or raise NoFit if there is none."""
    mesh = extract_labeled_mesh(part_sdfs)
    if not len(mesh.points):
        raise NoFit("the prior generated an empty shape; try another `seed`")
    return mesh


def generate_meshes(
    prior: OctreePrior, count: int, seed: int, device: str, progress: Progress
) -> list[Shape]:
    """Return `count` samples, with the axes and units of the prior's training files."""
    networks, generator = get_networks(prior, device), torch.Generator().manual_seed(seed)
    metadata, meshes = prior.metadata, []
    for index in range(count):
        progress("generating", index / count)
        mesh = extract_mesh(sample_part_sdfs(networks, networks.null_conditioning, generator))
        points = transform_points(np.array(metadata.frame), mesh.points).astype(np.float32)
        meshes.append(
            replace(mesh, points=points, part_names=metadata.names_by_label, space=metadata.space)
        )
    return meshes
