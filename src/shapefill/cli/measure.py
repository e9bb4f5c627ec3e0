"""shapefill measure"""

from importlib.metadata import version
from json import dumps
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from shapefill.cli.console import escape_control_characters
from shapefill.errors import InputError
from shapefill.io.atomic import validate_output_path
from shapefill.io.files import list_shape_files, read_shape
from shapefill.morphometry import files
from shapefill.morphometry.landmarks import find_landmarks
from shapefill.morphometry.reference import extract_vertebrae
from shapefill.morphometry.vertebra import measure_vertebra


def measure(
    *spines: Path,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    landmarks: Path | None = None,
    label: tuple[int, ...] = (),
    json: bool = False,
    overwrite: bool = False,
) -> None:
    """Measure each vertebra of complete spines, by the definitions that `complete` uses.

    Parameters
    ----------
    spines
        Label maps or closed meshes, or directories of them.
    output
        A .csv file, with a row for each vertebra.
    landmarks
        A .mrk.json file, for the landmarks of one spine.
    label
        The segments that are vertebrae. By default, all are.
    json
        Print a line for each spine.
    overwrite
        Replace existing results.
    """
    paths, summaries = list_shape_files(spines), list[dict[str, Any]]()
    if not paths or (landmarks and len(paths) > 1):
        raise InputError(f"name {'exactly' if landmarks else 'at least'} one label map or mesh")
    files.validate_suffixes(output, landmarks)
    for path in filter(None, [output, landmarks]):
        validate_output_path(path, overwrite)
    for path in paths:
        shape = read_shape(path, label)
        try:
            vertebrae = extract_vertebrae(shape)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        levels = {level: measure_vertebra(vertebra) for level, vertebra in vertebrae.items()}
        measurements = {
            level: {name: {"value": float(f"{value:.5g}")} for name, value in values.items()}
            for level, values in levels.items()
        }
        summary = {"scan": str(path), "measurements": measurements}
        summaries.append(summary | {"length_unit": "mm" if shape.image else None})
        if json:
            print(dumps(summaries[-1] | {"version": version("shapefill")}))
        elif not output:
            for level, values in levels.items():
                cells = ", ".join(f"{name} {value:.5g}" for name, value in values.items())
                print(escape_control_characters(f"{path} {level}: {cells}"))
        if landmarks:
            files.write_markups(find_landmarks(vertebrae), shape.space, landmarks, overwrite)
    if output:
        files.write_measurement_table(summaries, output, overwrite)
