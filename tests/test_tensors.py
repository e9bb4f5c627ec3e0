"""What needs torch outside training: tensors as arguments, and networks on a torch device."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from point_clouds import CHAIR_SCAN, CHAIR_TRUTH
from scipy.sparse import random_array
from scipy.spatial import KDTree

import shapefill
from shapefill import Nsds
from shapefill.geometry.distances import compute_nearest_distances
from shapefill.models.devices import select_device, to_device, to_numpy
from shapefill.models.kernels import multiply_sparse
from shapefill.pipelines.merging import load_scan
from shapefill.priors.networks import get_network
from shapefill.priors.octree.model import stages
from shapefill.priors.octree.model.networks import OctreeNetworks
from shapefill.priors.points.model.denoiser import PointDenoiser
from shapefill.priors.registry import get_shipped_prior
from shapefill.priors.volume.model.denoiser import VolumeDenoiser
from shapefill.priors.volume.model.encoding import encode_scan, encode_views


def run_volume_network(device_name, rng):
    network = get_network(get_shipped_prior("general"), VolumeDenoiser, device_name)

    def sample(*shape):
        return to_device(rng.uniform(-1, 1, shape), network.device)

    views = encode_views(sample(2, 2, 32**3), abs(sample(2, 2, 32**3)), sample(2, 2, 32**3) > 0)
    scan = sample(2, 99, 3), sample(2, 99) > 0, 9 * sample(2, 3), sample(2)
    features = encode_scan(*scan, views, sample(2, 32**3))
    return network(features, sample(2, 32, 32, 32), abs(sample(2)), sample(2, 6)).logits


def run_point_network(device_name, rng):
    network = get_network(get_shipped_prior("chair"), PointDenoiser, device_name)
    inputs = rng.normal(0, 0.3, (2, 256, 3)), [0.1, 1]
    return network(*(to_device(values, network.device) for values in inputs))


def run_octree_networks(device_name, rng):
    prior = get_shipped_prior("lumbar-spine")
    networks = get_network(prior, OctreeNetworks, device_name)
    scan = prior.arrays["templates"][0, :, :3].astype(float)
    conditioning = networks.encode_scan(scan, np.arange(6) < 5)
    with patch.object(stages, "DEFAULT_STEP_COUNTS", (1, 2)):
        return stages.sample_part_sdfs(networks, conditioning, rng)[3].values


@pytest.mark.slow
@pytest.mark.parametrize("run", [run_volume_network, run_point_network, run_octree_networks])
def test_torch_and_numpy_give_the_same_output(run, monkeypatch):
    """The device "cpu:0" takes the same code path as CUDA."""
    monkeypatch.setattr("shapefill.models.devices.select_compute_dtype", lambda _: torch.float32)
    expected, actual = (run(name, np.random.default_rng(0)) for name in ("cpu", "cpu:0"))
    assert isinstance(select_device("cpu:0"), torch.device) and expected.dtype == np.float32
    np.testing.assert_allclose(to_numpy(actual), expected, atol=2e-3)


def test_sparse_product_passes_gradcheck():
    rng = np.random.default_rng(0)
    matrix = random_array((9, 5), density=0.3, format="csr", rng=rng)
    features = torch.tensor(rng.random((5, 2)), requires_grad=True)
    assert torch.autograd.gradcheck(lambda inputs: multiply_sparse(inputs, matrix), features)


def test_unknown_device_is_rejected():
    with pytest.raises(shapefill.InputError, match="'abacus' is not available"):
        shapefill.complete(CHAIR_SCAN, device="abacus")


def test_tensor_is_read_as_a_scan():
    tensor = torch.tensor(CHAIR_SCAN, requires_grad=True)
    np.testing.assert_array_equal(load_scan(tensor, ()).points, CHAIR_SCAN)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_sample_nsds_takes_tensors_and_a_torch_generator(dtype):
    def project_onto_sphere(noisy, sigma):
        assert noisy.dtype == sigma.dtype == dtype and sigma.shape == (2,)
        return noisy / noisy.norm(dim=-1, keepdim=True)

    scan, settings = torch.eye(3, dtype=dtype), Nsds(loops=2, steps=8, points=16)
    first, second = (
        shapefill.sample_nsds(project_onto_sphere, scan, torch.Generator(), settings, count=2)
        for _ in range(2)
    )
    assert torch.equal(first, second) and (first[:, None] == scan[:, None]).all(3).any(2).all()
    torch.testing.assert_close(first.norm(dim=2), torch.ones(2, 16, dtype=dtype))


@pytest.mark.slow
def test_custom_denoiser_replaces_the_network():
    def project_onto_truth(noisy, sigma):
        assert torch.is_inference_mode_enabled()
        nearest = KDTree(CHAIR_TRUTH[:2000]).query(noisy.numpy())[1]
        return torch.from_numpy(CHAIR_TRUTH[nearest]).float()

    method = Nsds(loops=1, points=256, denoiser=project_onto_truth)
    result = shapefill.complete(CHAIR_SCAN, "chair", method=method, pose="aligned")
    generated = result.points[~result.observed]
    assert len(generated) > 10
    assert np.median(compute_nearest_distances(generated, CHAIR_TRUTH)) < 0.03
