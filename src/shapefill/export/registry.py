"""The export formats."""

from collections.abc import Callable
from typing import NamedTuple

from shapefill.errors import InputError
from shapefill.export.glb import export_glb
from shapefill.export.simulators import export_mjcf, export_urdf
from shapefill.export.world import World


class ExportFormat(NamedTuple):
    main_file: str
    serialize: Callable[[World], dict[str, bytes]]
    has_convex_parts: bool


EXPORT_FORMATS = {
    "mjcf": ExportFormat("scene.xml", export_mjcf, has_convex_parts=True),
    "urdf": ExportFormat("scene.urdf", export_urdf, has_convex_parts=True),
    "glb": ExportFormat("scene.glb", export_glb, has_convex_parts=False),
}


def get_export_format(name: str) -> ExportFormat:
    if not isinstance(name, str) or name.lower() not in EXPORT_FORMATS:
        raise InputError(f"`export` must be one of {', '.join(EXPORT_FORMATS)}, not {name!r}")
    return EXPORT_FORMATS[name.lower()]
