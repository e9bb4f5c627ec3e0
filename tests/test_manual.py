"""The manual's examples, checked by what they produce."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import trimesh
from point_clouds import (
    CHAIR_SCAN,
    EXAMPLES,
    INTRINSICS,
    build_camera_pose,
    compute_chair_cd,
    render_chair_depth,
)

from shapefill.cli.main import run
from shapefill.evaluation.scores import PROTOCOLS, sample_evaluation_points, score_completion
from shapefill.io.files import read_shape

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


def run_snippets(page):
    """Run the Python blocks of `page` in one namespace, and return it."""
    text, namespace = (ROOT / page).read_text(encoding="utf-8"), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), namespace)
    return namespace


def run_commands(page):
    text = (ROOT / page).read_text(encoding="utf-8").replace("\\\n", " ")
    for command in re.findall(r"^shapefill (.*)", text, re.M):
        assert run(shlex.split(command, comments=True)) == 0, command


def assert_completes_example_scan(path):
    shape = read_shape(path)
    is_observed = shape.fields["observed"] == 1
    np.testing.assert_array_equal(shape.points[is_observed], CHAIR_SCAN)
    assert compute_chair_cd(shape.points) < compute_chair_cd(CHAIR_SCAN) / 2
    assert 0 < np.median(shape.fields["uncertainty"][~is_observed]) < 0.25


def test_readme_snippet_completes_the_chair():
    run_snippets("README.md")
    assert_completes_example_scan("whole.ply")


def test_readme_commands_complete_the_mug_and_the_chair_and_write_a_report():
    run_commands("README.md")
    mug = trimesh.load_mesh("mug.stl")
    assert mug.is_volume and mug.volume < 0.6 * mug.convex_hull.volume
    assert mug.bounding_box_oriented.primitive.extents.max() == pytest.approx(0.127, rel=0.12)
    assert_completes_example_scan("whole.ply")
    assert "chair-scan" in Path("whole.html").read_text(encoding="utf-8")


def test_api_snippets_complete_the_chair_sample_a_sphere_and_track_frames():
    namespace = run_snippets("docs/api.md")
    assert_completes_example_scan("whole.ply")
    assert len(namespace["result"].samples) == 2
    np.testing.assert_allclose(
        np.median(np.linalg.norm(namespace["clouds"], axis=-1)), 1, atol=0.01
    )

    poses = [build_camera_pose(heading) for heading in (-120, -112)]
    wall = np.full((240, 320), 2000, np.uint16)  # raises NoFit, so `track` skips it
    depths = [wall, *map(render_chair_depth, poses)]
    results = list(namespace["track"]([(depth, depth > 0) for depth in depths], INTRINSICS))
    for result, expected in zip(results, poses, strict=True):
        np.testing.assert_allclose(np.linalg.solve(expected, result.pose), np.eye(4), atol=0.25)


def test_robot_snippet_lifts_the_can_as_a_cylinder_among_obstacles():
    namespace = run_snippets("docs/robots.md")
    assert namespace["lift"] == pytest.approx(0.15, abs=0.01)
    part = namespace["model"].geom(f"shapefill-object-{namespace['label']}-part-1")
    np.testing.assert_allclose(part.size[:2], [0.035, 0.055], atol=0.003)
    distances = namespace["scene"].obstacles.nearest.on_surface([[0.11, 0.052, 0.1], [0, 0.5, 0.1]])
    assert distances[1].max() < 0.025  # the bottle and the wall


def test_object_commands_complete_evaluate_and_generate(capsys):
    run_commands("docs/objects.md")
    assert trimesh.load_mesh("whole.stl").is_volume
    assert_completes_example_scan("whole.ply")
    scan, completion = (read_shape(name).points for name in ("scan.ply", "filled.ply"))
    assert len(completion) == 2048
    assert compute_chair_cd(completion) < compute_chair_cd(scan) / 2
    printed_cd = re.search(r"^chair-whole +(\S+)", capsys.readouterr().out, re.M)[1]
    assert float(printed_cd) == pytest.approx(compute_chair_cd(completion), abs=0.01)
    generated = [read_shape(path).points for path in Path().glob("*/chair-[12].ply")]
    assert [cloud.shape for cloud in generated] == 2 * [(2048, 3)]


def test_spine_commands_reconstruct_closed_labeled_vertebrae():
    run_commands("docs/spines.md")
    truth, sweep, completion = (read_shape(f"{name}.ply") for name in ("spine", "sweep", "whole"))
    sweep_cd, completion_cd = (
        score_completion(*map(sample_evaluation_points, (shape, truth)), PROTOCOLS["spine"])["cd"]
        for shape in (sweep, completion)
    )
    assert completion_cd < sweep_cd / 4
    assert trimesh.Trimesh(completion.points, completion.faces, process=False).is_watertight
    labels = set(completion.fields["label"].tolist())
    assert labels >= {1, 2, 3, 4, 5}
    assert set(read_shape("whole.seg.nrrd").fields["label"].tolist()) == labels
