"""A scene's directory: which files a run replaces, and what a failure leaves."""

import errno
import itertools
import json
import os
import shutil
import threading

import numpy as np
import pytest
from scene_fixtures import EXAMPLE

from shapefill import InputError
from shapefill.cli.main import run
from shapefill.geometry.shape import Shape
from shapefill.scene.directory import (
    MANIFEST,
    TRANSACTION_DIRECTORY,
    lock_directory,
    validate_output_names,
    write_scene_directory,
)

FILE_OPERATIONS = ("mkdir", "rmdir", "rename", "replace", "link", "unlink", "fsync", "chmod")


def make_files(version, *names):
    files = {name: f"{version} {name}".encode() for name in names}
    manifest = {"support_plane": None, "objects": [], "left_out": [], "files": sorted(names)}
    return files | {MANIFEST: json.dumps(manifest | {"notes": [version]}).encode()}


OLD = make_files("old", "object-1.ply", "object-2.ply", "objects.xml", "meshes/object-2.obj")
NEW = make_files("new", "object-1.ply", "obstacles.ply", "scene.xml", "meshes/object-1.obj")
USER = {"notes.txt": b"user", "scene.glb": b"user"}


def create_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def intercept_file_operations(patch, callback):
    """Call `callback` before each operation that changes the file system."""

    def wrap(function):
        return lambda *arguments, **keywords: (callback(), function(*arguments, **keywords))[1]

    patch.setattr(os, "fsync", lambda descriptor: None)
    for name in FILE_OPERATIONS:
        patch.setattr(os, name, wrap(getattr(os, name)))


def record_states(directory, action):
    """Return each distinct content of `directory` that a SIGKILL during `action` would leave."""
    states = []
    with pytest.MonkeyPatch.context() as patch:
        intercept_file_operations(patch, lambda: states.append(read_files(directory)))
        action()
    return [state for state, _ in itertools.groupby(states)]


def get_visible_files(state):
    return {name: data for name, data in state.items() if TRANSACTION_DIRECTORY not in name}


@pytest.mark.parametrize("previous", [OLD, {}], ids=["overwrite", "first"])
def test_kill_at_any_operation_is_recovered_even_if_recovery_is_killed(tmp_path, previous):
    directory, whole_scenes = tmp_path / "scene", (previous | USER, NEW | USER)
    create_files(directory, previous | USER)
    states = record_states(directory, lambda: write_scene_directory(directory, NEW, [], True))
    assert len(states) > 2 * len(NEW)

    def recover():
        validate_output_names(directory, [MANIFEST], [], overwrite=True)

    def restore(state):
        shutil.rmtree(directory)
        create_files(directory, state)

    restore([state for state in states if f"{TRANSACTION_DIRECTORY}/new/{MANIFEST}" in state][-1])
    for state in states + record_states(directory, recover):
        visible = get_visible_files(state)
        assert visible in whole_scenes or MANIFEST not in visible
        restore(state)
        recover()
        assert read_files(directory) in whole_scenes
        restore(state)
        write_scene_directory(directory, NEW, [], overwrite=True)
        assert read_files(directory) == NEW | USER
        assert not (directory / TRANSACTION_DIRECTORY).exists()


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "disk full"), KeyboardInterrupt()])
def test_error_at_any_operation_leaves_one_whole_scene(tmp_path, error):
    failure_count = 0
    for fault_index in itertools.count():
        directory, counter = (
            create_files(tmp_path / f"{fault_index}", OLD | USER),
            itertools.count(),
        )

        def inject_fault(counter=counter, fault_index=fault_index):
            if next(counter) == fault_index:
                raise error

        with pytest.MonkeyPatch.context() as patch:
            intercept_file_operations(patch, inject_fault)
            try:
                write_scene_directory(directory, NEW, [], overwrite=True)
                assert get_visible_files(read_files(directory)) == NEW | USER
            except InputError as failure:
                assert TRANSACTION_DIRECTORY not in str(failure)
                assert read_files(directory) == OLD | USER
                failure_count += 1
            except KeyboardInterrupt:
                assert get_visible_files(read_files(directory)) in (OLD | USER, NEW | USER)
                failure_count += 1
        if next(counter) <= fault_index:
            break
    assert failure_count > len(OLD) + len(NEW)


def test_recovery_keeps_a_file_that_the_user_created_after_the_kill(tmp_path):
    directory = create_files(tmp_path / "first", OLD)
    states = record_states(directory, lambda: write_scene_directory(directory, NEW, [], True))
    state = next(state for state in states if "object-2.ply" not in state)
    directory = create_files(tmp_path / "second", state | {"object-2.ply": b"user"})
    with pytest.raises(InputError, match=r"object-2\.ply"):
        write_scene_directory(directory, NEW, [], overwrite=True)
    assert (directory / "object-2.ply").read_bytes() == b"user"


@pytest.mark.parametrize("name", [*NEW, "object-7.urdf"])
@pytest.mark.parametrize("content", [b"user", b'{"files": ["scene.json", "object-1.ply"]}', b"[]"])
def test_unlisted_file_is_never_replaced(tmp_path, name, content):
    create_files(tmp_path, {name: content})
    with pytest.raises(InputError, match=f"{name}: is not listed"):
        write_scene_directory(tmp_path, NEW, [], overwrite=True)
    assert read_files(tmp_path) == {name: content}


@pytest.mark.parametrize("name", [MANIFEST, "object-1.ply", "object-2.ply", "meshes"])
def test_symbolic_link_is_never_replaced_or_followed(tmp_path, name):
    directory = create_files(tmp_path / "scene", OLD)
    (directory / name).symlink_to((directory / name).rename(tmp_path / "target"))
    expected = read_files(tmp_path)
    with pytest.raises(InputError, match=f"{name}.*symbolic link"):
        write_scene_directory(directory, NEW, [], overwrite=True)
    assert read_files(tmp_path) == expected and (directory / name).is_symlink()


def test_manifest_cannot_list_other_files(tmp_path):
    files = make_files("old", "../object-1.ply", "notes.txt")
    directory = create_files(tmp_path / "scene", files)
    write_scene_directory(directory, NEW, [], overwrite=True)
    assert (tmp_path / "object-1.ply").exists() and (directory / "notes.txt").exists()


def test_overwrite_keeps_modes_and_deletes_an_empty_mesh_directory(tmp_path):
    (create_files(tmp_path, OLD) / "object-1.ply").chmod(0o600)
    files = make_files("new", "object-1.ply") | {"object-1.ply": Shape(np.eye(3))}
    write_scene_directory(tmp_path, files, [], overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["object-1.ply", MANIFEST]
    assert (tmp_path / "object-1.ply").stat().st_mode & 0o777 == 0o600


def test_second_writer_waits_for_the_lock(tmp_path):
    writer = threading.Thread(target=write_scene_directory, args=(tmp_path, NEW, [], False))
    with lock_directory(tmp_path):
        writer.start()
        writer.join(timeout=0.1)
        assert not read_files(tmp_path)
    writer.join()
    assert read_files(tmp_path) == NEW


@pytest.mark.parametrize("name", [MANIFEST, "scene.xml", "object-1.ply", "meshes/object-3.obj"])
def test_command_exits_2_before_any_work(tmp_path, monkeypatch, capsys, name):
    monkeypatch.setattr("shapefill.complete_scene", lambda *_, **__: pytest.fail("it started"))
    create_files(tmp_path, {name: b"user"})
    frame = [str(EXAMPLE / "depth.png"), "--intrinsics", str(EXAMPLE / "camera.json")]
    options = ["-o", str(tmp_path), "--export", "mjcf", "--overwrite"]
    assert run(["complete-scene", *frame, *options]) == 2
    assert name in capsys.readouterr().err
    assert read_files(tmp_path) == {name: b"user"}
