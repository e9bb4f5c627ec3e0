"""The XML text and the mesh files that MJCF and URDF share."""

from collections.abc import Iterable
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from numpy.typing import ArrayLike

from shapefill.export.world import Body


def add_element(parent: Element, tag: str, /, **attributes: str | ArrayLike) -> Element:
    """Append an element to `parent`, with numbers in `attributes` separated by spaces."""
    return SubElement(parent, tag, {key: format_value(value) for key, value in attributes.items()})


def format_value(value: str | ArrayLike) -> str:
    """Return attribute text, without the characters that XML 1.0 cannot represent."""
    if isinstance(value, str):
        return "".join(character if character.isprintable() else "_" for character in value)
    return " ".join(f"{number:.12g}" for number in np.ravel(value))


def serialize_xml(root: Element) -> bytes:
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n"


def list_mesh_names(body: Body) -> list[str]:
    """Return the name of the visual mesh of `body`, and then those of its convex parts."""
    return [body.name, *(f"{body.name}-part-{n}" for n in range(1, len(body.convex_parts) + 1))]


def get_mesh_path(name: str) -> str:
    return f"meshes/{name}.obj"


def serialize_meshes(bodies: Iterable[Body]) -> dict[str, bytes]:
    """Return the contents of the OBJ file of each mesh, by its relative path."""
    from trimesh.exchange.obj import export_obj

    return {
        get_mesh_path(name): export_obj(mesh, include_normals=True, header=None).encode()
        for body in bodies
        for name, mesh in zip(list_mesh_names(body), (body.mesh, *body.convex_parts), strict=True)
    }
