"""The XML text and the mesh files that MJCF and URDF share."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from numpy.typing import ArrayLike

from shapefill.export.convex_parts import Geom
from shapefill.export.world import Body

MESH_PATH = "meshes/{}.obj"


def add_element(parent: Element, tag: str, /, **attributes: str | ArrayLike) -> Element:
    """Append an element to `parent`, with numbers in `attributes` separated by spaces."""
    return SubElement(parent, tag, {key: format_value(value) for key, value in attributes.items()})


def format_value(value: str | ArrayLike) -> str:
    """Return attribute text, without the characters that XML 1.0 cannot represent."""
    if isinstance(value, str):
        return "".join(character if character.isprintable() else "_" for character in value)
    return " ".join(f"{number:.12g}" for number in np.ravel(value).tolist())


def serialize_files(documents: dict[str, Element], bodies: list[Body]) -> dict[str, bytes]:
    """Return the contents of the XML `documents` and of each mesh's OBJ file, by relative path."""
    from trimesh.exchange.obj import export_obj

    files = {
        MESH_PATH.format(name): export_obj(mesh, include_normals=True, header=None).encode()
        for body in bodies
        for name, mesh in body.geometry.items()
        if not isinstance(mesh, Geom)
    }
    for path, root in documents.items():
        ElementTree.indent(root)
        files[path] = ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n"
    return files
