"""VTK's legacy and XML polydata, through vtk."""

import re
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from vtkmodules import vtkCommonCore
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkPolyData
from vtkmodules.vtkFiltersCore import vtkTriangleFilter
from vtkmodules.vtkFiltersGeometry import vtkGeometryFilter
from vtkmodules.vtkIOLegacy import vtkDataSetReader
from vtkmodules.vtkIOXML import vtkXMLPolyDataReader, vtkXMLPolyDataWriter

from shapefill.errors import InputError
from shapefill.geometry.shape import COLOR_FIELDS, Shape
from shapefill.io.colors import extract_colors
from shapefill.io.columns import AXES, build_columns, build_shape, split_vector
from shapefill.io.limits import MAX_DEFLATE_RATIO, validate_declared_count
from shapefill.io.tags import apply_tags

# VTK allocates whatever a header declares, so these counts are validated first.
LEGACY_COUNTS = rb"\n(?:POINTS|POLYGONS|CELLS|VERTICES|POINT_DATA) +(\d+)"
XML_COUNTS = rb'NumberOf(?:Points|Polys|Verts|Strips)="\s*(\d+)'
ERROR_PATTERN = r"(?:\): |\n)((?:Error|Cannot|Unrec)[^\n]*)|ERROR.*\n.*?\): (.*)"
OUTPUT_WINDOW_LOCK = threading.Lock()  # the window is global


def run_reader(reader: Any) -> Any:
    """Return the reader's output or raise its error: VTK only prints it, and keeps partial data."""
    vtkCommonCore.vtkLogger.SetStderrVerbosity(vtkCommonCore.vtkLogger.VERBOSITY_OFF)
    with OUTPUT_WINDOW_LOCK:
        previous_window = vtkCommonCore.vtkOutputWindow.GetInstance()
        vtkCommonCore.vtkOutputWindow.SetInstance(window := vtkCommonCore.vtkStringOutputWindow())
        try:
            reader.Update()
        finally:
            vtkCommonCore.vtkOutputWindow.SetInstance(previous_window)
    if error := re.search(ERROR_PATTERN, str(window.GetOutput())):
        raise ValueError(error[1] or error[2])
    return reader.GetOutput()


def read_vtk(path: Path) -> Shape:
    for count in re.findall(LEGACY_COUNTS, content := path.read_bytes()):
        validate_declared_count(int(count), "points or cells", len(content))
    reader = vtkDataSetReader(file_name=str(path))
    reader.read_all_scalars = reader.read_all_color_scalars = reader.read_all_vectors = True
    if re.match(rb".*\n.*\n\s*ASCII", content, re.I):
        # VTK does not notice text that ends within an array, unless a keyword follows.
        reader.ReadFromInputStringOn()
        reader.SetInputString(content.decode("ascii", "ignore") + "\nFIELD nothing 0\n")
    if not ((data := run_reader(reader)) and data.IsA("vtkPointSet")):
        raise InputError("holds no points or mesh; save an image as .nrrd or .nii.gz")
    return apply_tags(convert_dataset(data), reader.GetHeader() or "")


def read_vtp(path: Path) -> Shape:
    for count in re.findall(XML_COUNTS, content := path.read_bytes()):
        validate_declared_count(int(count), "points or cells", len(content) * MAX_DEFLATE_RATIO)
    # VTK can abort the process on truncated appended data, and reads past zeroed text.
    if content.rfind(b"</VTKFile") < 0:
        raise InputError("truncated, or not VTK's XML: it has no closing </VTKFile>")
    if b"\0" in content and not re.search(rb"encoding\s*=\s*.raw", content):
        raise InputError("damaged: it has zero bytes in its text")
    data = run_reader(vtkXMLPolyDataReader(file_name=str(path)))
    space, crs = (data.GetFieldData().GetAbstractArray(key) for key in ("SPACE", "CRS"))
    shape = apply_tags(convert_dataset(data), f"SPACE={space.GetValue(0)}" if space else "")
    return replace(shape, crs=crs.GetValue(0) if crs else None)


def convert_dataset(data: Any) -> Shape:
    if not data.GetNumberOfPoints():
        return Shape(np.empty((0, 3)))
    for kind in ("GetVerts", "GetLines", "GetPolys", "GetStrips", "GetCells"):
        if cells := getattr(data, kind, lambda: None)():  # VTK's filters crash on an invalid cell
            corners = vtk_to_numpy(cells.GetConnectivityArray())
            if not cells.IsValid() or np.any((corners < 0) | (corners >= data.GetNumberOfPoints())):
                raise InputError("damaged: a cell references a vertex that it does not have")
    if not data.IsA("vtkPolyData") and data.GetNumberOfCells():
        data = vtkGeometryFilter()(data)
    columns = dict(zip(AXES, vtk_to_numpy(data.GetPoints().GetData()).T, strict=True))
    arrays = data.GetPointData()
    for array in filter(None, map(arrays.GetArray, range(arrays.GetNumberOfArrays()))):
        name, values = array.GetName() or "field", vtk_to_numpy(array)
        if values.dtype == np.uint8 and values.shape[1:] in ((3,), (4,)):  # as VTK displays them
            name = name if "red" in columns else "rgb"
        name = "normals" if array is arrays.GetNormals() else name
        columns = columns | split_vector(name, values) | columns
    if not data.IsA("vtkPolyData"):
        return build_shape(columns)
    corners = vtkTriangleFilter()(data).GetPolys().GetConnectivityArray()
    return build_shape(columns, vtk_to_numpy(corners).reshape(-1, 3).astype(np.int64))


def write_vtp(shape: Shape, path: Path) -> None:
    # Viewers draw cells, so each point of a cloud is one.
    corners = np.arange(len(shape.points))[:, None] if shape.faces is None else shape.faces
    offsets = np.arange(len(corners) + 1) * corners.shape[1]
    cells = vtkCellArray(offsets=offsets, connectivity=corners.ravel())
    data = vtkPolyData(points=vtkCommonCore.vtkPoints(data=numpy_to_vtk(shape.points, deep=True)))
    (data.SetVerts if shape.faces is None else data.SetPolys)(cells)
    fields = dict(list(build_columns(shape, reserved=["RGB"]).items())[len(AXES) :])
    if (colors := extract_colors(shape)) is not None:
        fields = {"RGB": colors} | {n: c for n, c in fields.items() if n not in COLOR_FIELDS}
    data.point_data = fields
    for name, value in (("SPACE", shape.space), ("CRS", shape.crs)):
        if value:
            data.GetFieldData().AddArray(text := vtkCommonCore.vtkStringArray(name=name))
            text.InsertNextValue(value)
    # To a string, because Python reports a full disk and VTK would only print it.
    writer = vtkXMLPolyDataWriter(input_data=data, write_to_output_string=True)
    writer.SetCompressorTypeToNone()  # coordinates hardly shrink, and it triples the time
    writer.Write()
    path.write_text(writer.GetOutputString(), "utf-8")
