"""What every kind in the registry must do, checked on one shipped prior of each."""

import pickle
from dataclasses import replace
from functools import cache
from importlib.util import find_spec

import numpy as np
import pytest
from point_clouds import CHAIR_SCAN

import shapefill
from shapefill.geometry.distances import compute_diagonal, compute_nearest_distances
from shapefill.priors.registry import (
    KINDS,
    create_backend,
    get_shipped_prior,
    get_spec,
    list_shipped_priors,
)
from shapefill.priors.storage import build_header, read_file, save_prior
from shapefill.progress import ignore_progress
from shapefill.simulation.ultrasound import simulate_ultrasound_scan

PRIORS = {"points": "chair", "octree": "lumbar-spine", "volume": "general"}


@cache
def generate_shape(kind):
    backend = create_backend(get_shipped_prior(PRIORS[kind]))
    (shape,) = backend.generate_shapes(1, 0, "cpu", ignore_progress)
    return shape


@cache
def create_scan(kind):
    if generate_shape(kind).part_names:
        return simulate_ultrasound_scan(generate_shape(kind), np.random.default_rng(0)).points
    return CHAIR_SCAN


@cache
def complete_scan(kind):
    return shapefill.complete(create_scan(kind), get_shipped_prior(PRIORS[kind]), up="z")


@pytest.mark.parametrize("kind", KINDS)
def test_spec_names_a_shipped_prior_and_a_training_function(kind):
    spec = get_spec(kind)
    assert isinstance(get_shipped_prior(PRIORS[kind]).metadata, spec.metadata_type)
    assert "auto" in spec.methods and find_spec(spec.training.function.partition(":")[0])
    assert spec.training.default_start in (None, *list_shipped_priors())


@pytest.mark.parametrize("kind", KINDS)
def test_prior_survives_saving(kind, tmp_path):
    prior = get_shipped_prior(PRIORS[kind])
    save_prior(prior, tmp_path / "copy.safetensors")
    assert read_file(tmp_path / "copy.safetensors")[0] == build_header(prior)
    assert shapefill.load_prior(tmp_path / "copy.safetensors").metadata == prior.metadata


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_generated_shape_spans_three_dimensions(kind):
    extents = np.ptp(generate_shape(kind).points, axis=0)
    assert extents.min() > 0.01 * extents.max() > 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_result_has_a_closed_mesh_through_the_scan(kind):
    result, scan = complete_scan(kind), create_scan(kind)
    assert result.prior == PRIORS[kind] and 0.3 < result.fit <= 1
    assert result.observed.any() and not result.observed.all()
    assert result.uncertainty.shape == (len(result.points),) and (result.uncertainty > 0).all()
    mesh = result.mesh
    assert mesh.is_volume and result.summary(as_mesh=True)["volume"] == pytest.approx(mesh.volume)
    assert {"observed", "uncertainty"} <= mesh.vertex_attributes.keys()
    distances = compute_nearest_distances(scan, mesh.vertices)
    assert np.median(distances) < 0.012 * compute_diagonal(mesh.vertices)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_result_can_be_pickled(kind):
    result = complete_scan(kind)
    restored = pickle.loads(pickle.dumps(replace(result)))  # without its cached cloud and mesh
    assert restored.points.tobytes() == result.points.tobytes()
    assert restored.mesh.vertices.tobytes() == result.mesh.vertices.tobytes()


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_result_is_deterministic_and_independent_of_samples(kind):
    expected, scan = complete_scan(kind), create_scan(kind)
    result = shapefill.complete(scan, PRIORS[kind], up="z", samples=1)
    assert result.points.tobytes() == expected.points.tobytes()
    assert result.samples[0].points.tobytes() != expected.points.tobytes()
