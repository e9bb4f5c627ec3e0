"""The file formats, by suffix. A format's module, and so its library, is imported on first use."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from shapefill.errors import InputError


@dataclass(frozen=True)
class FormatSpec:
    """The names of a module in `formats` and of its functions, and what the format can hold."""

    module: str
    reader: str  # from a path to a `Shape`, a list of them, or a `LabelMap` for each layer
    writer: str = ""  # takes a shape and a path
    requirements: dict[str, str] = field(default_factory=dict)  # optional module to pip package
    result_is_mesh: bool = False  # a result is always written from its closed mesh
    supports_faces: bool = False
    supports_clouds: bool = True
    supports_float64: bool = True
    supports_crs: bool = True
    is_label_map: bool = False

    def load_function(self, name: str) -> Callable:
        return getattr(import_module(f"shapefill.io.formats.{self.module}"), name)


create_mesh_spec = partial(FormatSpec, result_is_mesh=True, supports_faces=True)
create_solid_spec = partial(
    create_mesh_spec, supports_clouds=False, supports_float64=False, supports_crs=False
)
create_label_map_spec = partial(create_solid_spec, is_label_map=True)
LAS_EXTRA = {name: name for name in ("laspy", "lazrs", "pyproj")}
VTK_EXTRA = {"vtkmodules": "vtk"}
SPECS = {
    ".ply": FormatSpec("ply", "read_ply", "write_ply", supports_faces=True),
    ".pcd": FormatSpec("pcd", "read_pcd", "write_pcd"),
    ".npy": FormatSpec("npy", "read_npy", "write_npy", supports_crs=False),
    ".npz": FormatSpec("npy", "read_npz", "write_npz", supports_faces=True),
    ".xyz .txt": FormatSpec("text", "read_text", "write_xyz"),
    ".csv": FormatSpec("text", "read_text", "write_csv"),
    ".tsv .asc .pts": FormatSpec("text", "read_text"),
    ".bin .pcd.bin": FormatSpec("kitti", "read_rows"),
    ".las .laz": FormatSpec("las", "read_las", "write_las", requirements=LAS_EXTRA),
    ".e57": FormatSpec("e57", "read_e57", requirements={"pye57": "pye57"}),
    ".vtk": FormatSpec("vtk", "read_vtk", requirements=VTK_EXTRA),
    ".vtp": FormatSpec("vtk", "read_vtp", "write_vtp", requirements=VTK_EXTRA, supports_faces=True),
    ".glb": create_mesh_spec("glb", "read_glb", "write_glb", supports_float64=False),
    ".obj": create_mesh_spec("obj", "read_obj", "write_obj"),
    ".off": FormatSpec("obj", "read_off"),
    ".stl": create_solid_spec("stl", "read_stl", "write_stl"),
    ".nii .nii.gz": create_label_map_spec("nifti", "read_nifti", "write_nifti"),
    ".nrrd .seg.nrrd": create_label_map_spec("nrrd", "read_nrrd", "write_nrrd"),
    ".mha": create_label_map_spec("mha", "read_mha"),
}
FORMATS = {suffix: spec for suffixes, spec in SPECS.items() for suffix in suffixes.split()}
WRITABLE_SUFFIXES = [suffix for suffix, spec in FORMATS.items() if spec.writer]


def get_suffix(path: Path) -> str:
    """Return the longest known suffix, such as ".nii.gz", in lower case, or ""."""
    return max((s for s in FORMATS if path.name.lower().endswith(s)), key=len, default="")


def get_stem(path: Path) -> str:
    """Return the file name without its suffix: "spine" for spine.seg.nrrd."""
    return path.name[: -len(suffix)] if (suffix := get_suffix(path)) else path.stem


def get_format(path: Path, writing: bool = False) -> FormatSpec:
    """Return the format of `path`, or raise InputError if it is unsupported or not installed."""
    supported = sorted(WRITABLE_SUFFIXES if writing else FORMATS)
    if (suffix := get_suffix(path)) not in supported:
        verb, kind = "write" if writing else "read", path.suffix or "a file with no suffix"
        raise InputError(f"{path}: cannot {verb} {kind}; use one of {' '.join(supported)}")
    spec = FORMATS[suffix]
    if missing := [name for module, name in spec.requirements.items() if not find_spec(module)]:
        raise InputError(f"{path}: {suffix} requires an extra: pip install {' '.join(missing)}")
    return spec
