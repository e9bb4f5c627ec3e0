"""shapefill complete-scene"""

import json
import re
import shlex
import shutil
from importlib.metadata import version

import mujoco
import numpy as np
import pytest
import trimesh
from PIL import Image
from scene_fixtures import EXAMPLE

import shapefill
from shapefill.cli.main import run

CAMERA = ["--intrinsics", "frame/camera.json"]


@pytest.mark.slow
def test_manual_command_gives_objects_that_stand_still_in_mujoco(tmp_path, monkeypatch, capsys):
    shutil.copytree(EXAMPLE, tmp_path / "examples" / "frame")
    monkeypatch.chdir(tmp_path)
    page = (EXAMPLE.parents[1] / "docs" / "scenes.md").read_text().replace("\\\n", "")
    command = shlex.split(re.findall(r"^shapefill (.*)", page, re.M)[0])
    assert run([*command, "--json"]) == 0
    assert [one["label"] for one in json.loads(capsys.readouterr().out)["objects"]] == [
        1,
        2,
        3,
        4,
        5,
    ]
    manifest = json.loads((tmp_path / "scene/scene.json").read_text())
    assert manifest["version"] == version("shapefill") and manifest["options"]["seed"] == 0
    assert trimesh.load_mesh("scene/obstacles.ply").is_volume
    assert "object-5" in (tmp_path / "scene.html").read_text()

    model = mujoco.MjModel.from_xml_path("scene/scene.xml")
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    start = data.xipos[1:].copy()
    mujoco.mj_step(model, data, round(2 / model.opt.timestep))
    assert np.sum(np.linalg.norm(data.xipos[1:] - start, axis=1) < 0.005) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["frame/depth.png"], "needs --intrinsics"),
        (["frame/depth.png", *CAMERA, "--mask", "small.png"], "--mask has size 4 × 3"),
        (["empty.png", *CAMERA], "the frame is empty"),
        (["frame/color.png", *CAMERA], "like a color image"),
        (["frame/depth.png", *CAMERA, "--export", "usd"], "--export must be one of"),
        (["frame/depth.png", *CAMERA, "--report", "frame/depth.png", "--overwrite"], "is an input"),
        (["frame/depth.png", *CAMERA, "--support-plane", "0,0,0,1"], "nonzero normal"),
        (["frame/depth.png", *CAMERA, "--workspace", "-1,0,0,-2,1,1"], "each minimum below"),
        (["frame/depth.png", *CAMERA, "--density", "nan"], "--density must be a positive"),
        (["frame/depth.png", *CAMERA, "--export", "urdf", "--confidence", "90"], "between 0 and 1"),
        (["frame/depth.png", *CAMERA, "--confidence", "0.9"], "set --export"),
        ([], "name at least one"),
        ([*CAMERA, "frame/depth.png", "empty.png"], "has no --camera-pose"),
        (["frame/depth.png", "empty.png", *CAMERA, "--mask", "small.png"], "--mask is 1, but"),
        (["frame/depth.png", "--camera-pose", "small.png", "--report", "small.png"], "is an input"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(tmp_path, monkeypatch, capsys, arguments, message):
    shutil.copytree(EXAMPLE, tmp_path / "frame")
    monkeypatch.chdir(tmp_path)
    Image.new("L", (4, 3), 1).save("small.png")
    Image.new("I;16", (400, 300)).save("empty.png")
    assert run(["complete-scene", *arguments, "-o", "scene"]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "scene").exists()


def test_merge_passes_all_scans_to_one_completion(tmp_path, monkeypatch, capsys):
    def reject_scans(scans, **options):
        raise shapefill.NoFit(f"received {[scan.name for scan in scans]}")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shapefill, "complete", reject_scans)
    for name in ("a.npy", "b.npy"):
        np.save(name, np.eye(3))
    command = ["complete", "a.npy", "b.npy", "--merge", "--overwrite", "-o"]
    assert run([*command, "c.ply"]) == 3
    assert "received ['a.npy', 'b.npy']" in capsys.readouterr().err
    assert run([*command, "b.npy"]) == 2
    assert "is an input" in capsys.readouterr().err
