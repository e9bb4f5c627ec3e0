"""Training examples for the point denoiser, and its loss."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.sampling import upsample_points
from shapefill.geometry.transforms import MIRROR, compute_unit_frame, transform_points
from shapefill.priors.points.model.denoiser import PointDenoiser, compute_output_scale
from shapefill.priors.points.model.grid import splat_points
from shapefill.training import augmentation, collection
from shapefill.training.loader import sample_noise

BATCH_SIZE = 16
CLOUD_POINT_COUNT = 2048
DENSE_POINT_COUNT = 6144
DENOISED_POINT_COUNT = 384  # the density loss carries most of the signal, so few points suffice
LARGE_DATASET_SIZE = 900
QUARTER_ROTATION = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]], dtype=np.float32)
DEFORMATIONS = ((augmentation.stretch_slabs, 0.6), (augmentation.bend_cloud, 0.35))  # probabilities


class PointBatches:
    """Samples augmented clouds, each with a partial scan of itself.

    `clouds` are (n, 3) with radius 1, and `weights` are their relative sampling probabilities.
    """

    def __init__(self, clouds: list[Points], weights: Array, rng: Generator) -> None:
        self.rng = rng
        self.clouds = [cloud.astype(np.float32) for cloud in clouds]
        # Scans are simulated on denser clouds, which occlude their far sides.
        self.dense_clouds = [
            upsample_points(cloud, DENSE_POINT_COUNT, rng).astype(np.float32) for cloud in clouds
        ]
        self.sections = np.stack([augmentation.compute_cross_sections(cloud) for cloud in clouds])
        descriptors = collection.compute_descriptors(clouds)
        # Near duplicates are sampled less often.
        distances = collection.compute_neighbor_distances(descriptors, descriptors)
        weights = weights * (np.clip(distances, *np.quantile(distances, [0.1, 0.85])) + 0.05) ** 2
        self.probabilities = weights / weights.sum()
        # Stronger deformation compensates for the shapes that a small dataset lacks.
        self.deformation_exponent = min(len(clouds) / LARGE_DATASET_SIZE, 2)
        mirrored, rotated = descriptors[:, :, ::-1], np.rot90(descriptors, axes=(1, 2))
        self.is_mirror_symmetric = collection.matches_distribution(mirrored, descriptors)
        self.is_rotation_symmetric = collection.matches_distribution(rotated, descriptors)

    def sample_spliced_shape(self) -> tuple[Points, Points]:
        """Return a cloud and its dense version, sometimes with the top of a similar shape."""
        base, *others = self.rng.choice(len(self.clouds), 48, p=self.probabilities)
        level = int(self.rng.integers(1, augmentation.SLICE_COUNT - 1))
        section, sections = self.sections[base, level], self.sections[others, level]
        overlap = (section & sections).sum(1) / np.maximum((section | sections).sum(1), 1)
        top = others[overlap.argmax()]
        cloud, dense = self.clouds[base], self.dense_clouds[base]
        if self.rng.random() < 0.6 or overlap.max() < 0.7 or len(self.clouds[top]) != len(cloud):
            return cloud, dense
        return (
            augmentation.splice_clouds(cloud, self.clouds[top], level),
            augmentation.splice_clouds(dense, self.dense_clouds[top], level),
        )

    def sample_example(self) -> list[Array]:
        """Return a complete cloud, a padded scan of it, the scan's mask and `is_pose_estimated`.

        The scan is empty in one example in eight.
        """
        rng, is_pose_estimated = self.rng, self.rng.random() < 0.5
        cloud, dense = self.sample_spliced_shape()
        original = np.concatenate([cloud, dense])
        points = augmentation.warp_cloud(original, rng)
        for deform_cloud, probability in DEFORMATIONS:
            points = deform_cloud(points, rng) if rng.random() < probability else points
        points = original + rng.random() ** self.deformation_exponent * (points - original)
        if self.is_mirror_symmetric and rng.random() < 0.5:
            points = points * MIRROR
        if self.is_rotation_symmetric:
            points = points @ np.linalg.matrix_power(QUARTER_ROTATION, rng.integers(4))
        frame = compute_unit_frame(points[: len(cloud)])
        if is_pose_estimated:
            frame = augmentation.sample_pose_error(rng) @ frame
        points = transform_points(frame, points)
        dense = points[len(cloud) :]
        cloud = points[np.resize(rng.permutation(len(cloud)), CLOUD_POINT_COUNT)]
        scan = cloud[:0]
        if is_pose_estimated or rng.random() >= 1 / 4:
            scan = augmentation.sample_partial_scan(dense, rng)[:CLOUD_POINT_COUNT]
        padded = np.pad(scan, [(0, CLOUD_POINT_COUNT - len(scan)), (0, 0)])
        mask = np.arange(CLOUD_POINT_COUNT) < len(scan)
        return [np.asarray(array, np.float32) for array in (cloud, padded, mask, is_pose_estimated)]

    def compute_loss(self, network: PointDenoiser, batch: Sequence[Tensor]) -> Tensor:
        """Return the denoising error on `batch`, plus the predicted density's KL divergence."""
        clouds, scans, scan_masks, is_pose_estimated = batch
        # σ comes from three ranges: shape formation, scan-only prediction and NSDS's lowest.
        rng, count = self.rng, len(clouds)
        component, logs = rng.random(count), rng.normal(-1.6, 1.15, count)
        logs = np.where(component < 0.35, rng.uniform(0.5, np.log(60), count), logs)
        logs = np.where(component > 0.97, rng.uniform(-5.8, -3.5, count), logs)
        sigma = torch.from_numpy(logs).float().exp().to(clouds.device, non_blocking=True)
        clean = clouds[:, : rng.choice([512, 1024, 2048], p=[0.4, 0.4, 0.2])]
        noisy = clean + sigma[:, None, None] * sample_noise(clean, rng)
        conditioning = network.encode_scans(scans, is_pose_estimated, scan_masks)
        prediction = network.predict_density(noisy, sigma, conditioning)

        denoised = network.denoise_points(noisy[:, :DENOISED_POINT_COUNT], prediction)
        error = denoised - clean[:, :DENOISED_POINT_COUNT]
        denoising_loss = (error / compute_output_scale(sigma)[:, None, None]).square().mean()
        density = splat_points(clouds / clouds.new_tensor(network.extent)) / CLOUD_POINT_COUNT
        divergence = (density.xlogy(density) - density * prediction.log_density).sum() / count
        return denoising_loss + divergence
