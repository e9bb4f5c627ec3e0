"""The report as one HTML file that needs no network."""

import base64
import json
from html import escape
from importlib.resources import files
from io import BytesIO
from itertools import chain, repeat
from string import Template
from typing import Any

import numpy as np
from PIL import Image

from shapefill.geometry.arrays import Array
from shapefill.report import view as contents
from shapefill.report.view import Layer, ReportView

INT16_MAX = 2**15 - 1
TABLE_SECTION = '<h2>Measurements</h2><table id="measurements">{}</table><p class="caption">{}.</p>'
POSE_SECTION = (
    """<h2>Pose</h2><pre>{}</pre><p class="caption">From the prior's frame to the scan's.</p>"""
)


def render_page(view: ReportView, title: str) -> bytes:
    """Return the UTF-8 HTML of `view`. `title` and the view's text are escaped."""
    data = {
        "scan": encode_layer(view.scan),
        "clutter": encode_layer(view.clutter),
        "completions": [encode_layer(layer) for layer in view.completions],
        "viewDirection": view.view_direction.tolist(),
    }
    notes = "".join(f"<li>{escape(note)}</li>" for note in view.notes)
    legend = ""
    for label, name in view.part_names.items():
        style = f"background: {format_color(contents.get_label_colors(np.array(label)))}"
        legend += f'<div><span class="swatch" style="{style}"></span>{escape(name)}</div>'
    table = "".join(
        f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in row)}</tr>"
        for row, tag in zip(view.measurements, chain(["th"], repeat("td")), strict=False)
    )
    pose_rows = [] if view.pose is None else view.pose.tolist()
    pose = "\n".join(" ".join(f"{value:10.7g}" for value in row) for row in pose_rows)
    colormap = contents.get_uncertainty_colors(np.linspace(0, 1, 9))
    text = Template(read_asset("page.html")).substitute(
        title=escape(title),
        statistics="".join(
            f"<tr><th>{name}</th><td>{escape(value)}</td></tr>"
            for name, value in view.statistics.items()
        ),
        notes=notes and f"<h2>Notes</h2><ul>{notes}</ul>",
        labels=legend,
        pose=pose and POSE_SECTION.format(pose),
        colormap=", ".join(map(format_color, colormap)),
        max_uncertainty=f"{view.max_uncertainty:g}",
        unit=view.unit,
        measurements=table and TABLE_SECTION.format(table, contents.MEASUREMENTS_CAPTION),
        disclaimer=view.disclaimer and f"<p><strong>{view.disclaimer}</strong></p>",
        scan_color=format_color(contents.SCAN_COLOR),
        clutter_color=format_color(contents.CLUTTER_COLOR),
        generated_color=format_color(contents.SOURCE_COLORS[0]),
        scanned_color=format_color(contents.SOURCE_COLORS[1]),
        data=json.dumps(data),  # numbers and base64 only: none of the user's text
        license=read_asset("three/LICENSE"),
        three=read_asset("three/three.min.js"),
        viewer=read_asset("viewer.js"),
    )
    return text.encode(errors="replace")


def format_color(rgb: Any) -> str:
    return "#" + bytes(round(255 * channel) for channel in rgb).hex()


def read_asset(name: str) -> str:
    return files("shapefill.report").joinpath("assets", name).read_text("utf-8")


def encode_layer(layer: Layer) -> dict[str, Any]:
    """Return `layer` as JSON values, with its coordinates quantized to 16 bits."""
    step = float(np.abs(layer.points).max(initial=1) / INT16_MAX)
    values = {
        "points": encode_integers(layer.points / step, "<i2"),
        "quantizationStep": step,
        "faces": None if layer.faces is None else encode_integers(layer.faces, "<u4"),
        "colors": {mode: encode_integers(rgb * 255, "u1") for mode, rgb in layer.colors.items()},
        "pointRadius": layer.point_radius,
    }
    if layer.texture:
        Image.fromarray(layer.texture.image).save(jpeg := BytesIO(), "JPEG", quality=90)
        values["uv"] = base64.b64encode(layer.texture.uv.astype("<f4").tobytes()).decode()
        values["image"] = base64.b64encode(jpeg.getvalue()).decode()
    return values


def encode_integers(values: Array, dtype: str) -> str:
    return base64.b64encode(np.rint(values).astype(dtype).tobytes()).decode()
