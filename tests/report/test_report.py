"""The page draws in a real browser with no network, and the figure shows the completion."""

import os
import shutil
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
import trimesh
from file_fixtures import UTM, complete_by_mirroring, create_cloud, create_two_spheres
from meshing_fixtures import compute_sphere_distances, predict_solid
from PIL import Image
from playwright.sync_api import sync_playwright
from scene_fixtures import RENDERER, convert_to_mesh_shape, make_scene

from shapefill.completion.result import Result
from shapefill.geometry.shape import Shape, Texture
from shapefill.io.textures import bake_texture
from shapefill.meshing.checks import compute_checks
from shapefill.report.page import render_page
from shapefill.report.view import build_report_view
from shapefill.report.write import write_report
from shapefill.scene.result import ExcludedCluster

NAME = "</script><img src=x onerror=alert(1)> $title $\\frac$ 椅子.ply"


def make_georeferenced_result():
    return complete_by_mirroring(Shape(create_cloud(400).points + UTM), samples=2)


def make_labeled_result():
    spheres = create_two_spheres()
    height = spheres.points[:, 2]
    fields = spheres.fields | {"observed": height > 66, "uncertainty": (68 - height) / 10}
    scan = Shape(spheres.points[height > 66])
    return Result(
        replace(spheres, fields=fields), scan, NAME, np.eye(4), 0.9, part_names={1: NAME, 2: "L2"}
    )


def compute_colored_fraction(pixels):
    """Generated geometry is saturated; the scan, the clutter and the page are not."""
    return np.mean(np.ptp(pixels[..., :3].astype(int), axis=-1) > 70)


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("google-chrome")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--enable-unsafe-swiftshader"])


@pytest.fixture
def open_report(browser, tmp_path):
    """Open a result's page, and check on teardown that it made no request and raised no error."""
    page = browser.new_page(viewport={"width": 800, "height": 400}, offline=True)
    path, events = tmp_path / "report.html", []
    page.on("request", lambda request: events.append(request.url))
    page.on("pageerror", lambda error: events.append(str(error)))
    page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))

    def open_page(result):
        write_report(result, path, NAME)
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert events == [path.as_uri()]


def capture_canvas(page):
    return np.asarray(Image.open(BytesIO(page.locator("canvas").screenshot())))


@pytest.mark.slow
def test_page_renders_rotates_and_switches_samples(open_report):
    page = open_report(make_georeferenced_result())
    assert page.locator("h1").text_content() == NAME
    assert page.title().startswith(NAME)
    assert page.locator("li").text_content() == "a <b>[bold]note</b>"
    assert "97%" in page.locator("table").text_content()
    best = capture_canvas(page)
    assert compute_colored_fraction(best) > 0.01
    page.select_option("#sample", label="Sample 2")
    sample = capture_canvas(page)
    assert 0 < compute_colored_fraction(sample) < compute_colored_fraction(best)
    page.mouse.move(200, 200)
    page.mouse.down()
    page.mouse.move(260, 220)
    page.mouse.up()
    assert np.mean(capture_canvas(page) != sample) > 0.01
    page.uncheck("#show-completion")
    assert compute_colored_fraction(capture_canvas(page)) == 0


@pytest.mark.slow
def test_page_colors_a_mesh_by_label(open_report):
    page = open_report(make_labeled_result())
    by_uncertainty = capture_canvas(page)
    assert compute_colored_fraction(by_uncertainty) > 0.1
    page.select_option("#color-mode", "label")
    assert np.mean(capture_canvas(page) != by_uncertainty) > 0.05
    assert NAME in page.locator("#label-legend").inner_text()


@pytest.mark.slow
@pytest.mark.parametrize("make_result", [make_georeferenced_result, make_labeled_result])
def test_figure_shows_generated_geometry_only_in_the_completion_panels(tmp_path, make_result):
    write_report(make_result(), tmp_path / "a.PNG", NAME)
    before, after, behind = np.split(np.asarray(Image.open(tmp_path / "a.PNG"))[70:540], 3, axis=1)
    assert compute_colored_fraction(before) == 0 < np.mean(before[..., 0] < 200)
    assert min(compute_colored_fraction(after), compute_colored_fraction(behind)) > 0.02


def test_clutter_has_its_own_layer_and_does_not_change_the_framing():
    clean = make_georeferenced_result()
    floor = np.random.default_rng(0).uniform([-9, -9, -1], [9, 9, -1], (5000, 3)) + UTM
    fields = {name: np.r_[values, np.ones(5000)] for name, values in clean.shape.fields.items()}
    fields["inlier"] = np.repeat([1, 0], [len(clean.points), 5000])
    cluttered = replace(
        clean,
        shape_source=Shape(np.vstack([clean.points, floor]), fields=fields),
        scan=Shape(np.vstack([clean.scan.points, floor])),
    )
    view, expected = build_report_view(cluttered), build_report_view(clean)
    np.testing.assert_allclose(view.scan.points, expected.scan.points)
    assert len(expected.clutter.points) == 0 < len(view.clutter.points)
    assert view.statistics["Clutter points"] == "5,000"


@pytest.mark.slow
def test_page_shows_each_object_of_a_scene_and_the_clusters_left_out(open_report):
    scene = make_scene(dict(enumerate(RENDERER["create_objects"](), 1)))
    scene.left_out.append(ExcludedCluster(7, NAME, 0, None))
    page = open_report(scene)
    assert "object-5" in page.locator("#label-legend").inner_text()
    assert page.locator("li").text_content() == f"Label 7 left out: {NAME}"
    with_clutter = capture_canvas(page)
    assert compute_colored_fraction(with_clutter) > 0.02
    page.uncheck("#show-clutter")
    assert np.any(capture_canvas(page) != with_clutter)


@pytest.mark.slow
def test_scene_without_objects_has_a_figure(tmp_path):
    write_report(make_scene({}), tmp_path / "a.png", NAME)
    assert np.any(np.asarray(Image.open(tmp_path / "a.png"))[70:540] < 240)


def test_view_shows_the_mesh_of_a_cloud_on_request():
    mesh = convert_to_mesh_shape(trimesh.creation.icosphere(1).apply_translation(UTM))
    result = replace(make_georeferenced_result(), samples=[], create_mesh=lambda: mesh)
    assert build_report_view(result).completions[0].faces is None
    assert build_report_view(result, as_mesh=True).completions[0].faces is mesh.faces


def make_measured_result():
    entries = {
        "volume": {"value": 52.0, "interval": [45.0, 60.0]},
        "canal_width": {"value": 2.2, "interval": [1.9, 2.5]},
    }
    measurements = {NAME: entries, "L2": {"volume": entries["volume"]}}
    return replace(
        make_labeled_result(), length_unit="cm", compute_measurements=lambda: measurements
    )


def test_page_states_units_measurements_and_the_disclaimer():
    view = build_report_view(make_measured_result())
    volume, width = "52 (45\u201360)", "22 (19\u201325)"
    header = ["Part", "Volume, ml", "Canal width, mm"]
    assert view.measurements == [header, [NAME, volume, width], ["L2", volume, ""]]
    text = render_page(view, "title").decode()
    assert f"<td>{width}</td>" in text and NAME not in text
    assert "not a medical device" in text and "true surface, in cm" in text
    assert not build_report_view(make_georeferenced_result()).disclaimer


@pytest.mark.slow
def test_figure_has_the_measurements_below_its_panels(tmp_path):
    write_report(make_measured_result(), tmp_path / "a.png", NAME)
    assert np.any(np.asarray(Image.open(tmp_path / "a.png"))[660:] < 100)


def make_textured_result():
    """Return a box, of which the vertices at -X were generated. Only its texture has any green."""
    box = trimesh.creation.box([1, 3, 2])
    fields = {"observed": box.vertices[:, 0] > 0, "uncertainty": np.full(8, 0.1)}
    image = np.pad(np.full((6, 6, 3), (0, 255, 0), np.uint8), [(1, 1), (1, 1), (0, 0)])
    texture = Texture(image, np.tile([[0, 0], [1, 0], [1, 1.0]], (12, 1, 1)))
    mesh = bake_texture(Shape(np.array(box.vertices), np.array(box.faces), fields), texture)
    return Result(mesh, mesh, "general", np.eye(4), 0.9, compute_checks=compute_checks)


@pytest.mark.slow
def test_page_shows_the_checks_the_generated_part_and_the_texture(open_report):
    page = open_report(make_textured_result())
    text = page.locator("table").inner_text()
    for row in ("Z\t1 × 3 × 2", "Volume\t6", "Closed\tyes", "Self intersection count\t0"):
        assert row in text
    page.select_option("#color-mode", "source")
    assert "Generated" in page.locator("#source-legend").inner_text()
    pixels = capture_canvas(page).astype(int)
    assert np.mean(pixels[..., 0] - pixels[..., 2] > 40) > 0.01
    page.select_option("#color-mode", "appearance")
    frames = (capture_canvas(page).astype(int) for _ in range(5))  # the image loads asynchronously
    assert any(np.mean(frame[..., 1] - frame[..., 0] > 70) > 0.03 for frame in frames)


def test_view_is_upright_by_the_convention_of_the_format():
    result = replace(make_textured_result(), solid=predict_solid(compute_sphere_distances))
    for up, expected in ((None, 2), (np.array([0, 1.0, 0]), 3)):
        extents = np.ptp(build_report_view(result, up=up).completions[0].points, axis=0)
        assert extents[2] / extents.min() == pytest.approx(expected)
