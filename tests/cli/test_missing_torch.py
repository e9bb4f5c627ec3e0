"""What needs torch says so when it is not installed."""

import sys

import pytest

from shapefill.cli.main import run


@pytest.mark.parametrize(
    "command", [["train", "."], ["generate", "--prior=chair", "--device=cuda"]]
)
def test_command_exits_2_and_names_the_extra(command, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    output = tmp_path / ("prior.safetensors" if command[0] == "train" else "shape.ply")
    assert run([*command, "-o", str(output)]) == 2
    assert "shapefill[train]" in capsys.readouterr().err and not output.exists()
