"""shapefill complete-scene"""

from json import dumps
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import shapefill
from shapefill.cli.arguments import Device, Output, Vector
from shapefill.cli.console import logger, show_progress
from shapefill.cli.jobs import Job, validate_distinct_paths
from shapefill.errors import InputError
from shapefill.export.registry import get_export_format
from shapefill.export.world import DENSITY
from shapefill.io.atomic import validate_output_path
from shapefill.report.write import validate_report_path, write_report
from shapefill.scene.directory import MANIFEST, validate_output_names
from shapefill.scene.result import validate_export_options

REPEATED = Parameter(consume_multiple=False)  # so that a frame may follow the option's value


def complete_scene(
    *frames: Path,
    output: Output,
    intrinsics: Annotated[tuple[str, ...], REPEATED] = (),
    depth_scale: float | None = None,
    mask: Annotated[tuple[Path, ...], REPEATED] = (),
    color: Annotated[tuple[Path, ...], REPEATED] = (),
    camera_pose: Annotated[tuple[Path, ...], REPEATED] = (),
    prior: str | None = None,
    up: Vector = None,
    sensor: Vector = None,
    support_plane: Vector = None,
    workspace: Vector = None,
    export: str | None = None,
    confidence: float | None = None,
    density: float = DENSITY,
    report: Path | None = None,
    json: bool = False,
    overwrite: bool = False,
    seed: int = 0,
    device: Device = "auto",
) -> None:
    """Complete every object in depth frames or clouds to a closed mesh.

    Parameters
    ----------
    frames
        Depth images (PNG, TIFF, PGM, EXR or NPY), or clouds in any readable format, of one scene.
        Repeat --intrinsics, --mask, --color and --camera-pose for each, in order.
    output
        The directory that receives object-N.ply, obstacles.ply and scene.json.
    intrinsics
        FX,FY,CX,CY in pixels, or a camera file of BOP, Open3D, ROS, OpenCV, RealSense, Record3D or
        nerfstudio. A depth image needs it. One may serve all frames.
    depth_scale
        The meters per unit of the frame. The default is the camera file's, or else 0.001 for
        integer depths and 1 otherwise.
    mask
        An image with each object's label, and 0 elsewhere. Without it, the objects are the
        clusters that stand on the support plane.
    color
        A color image that is registered to the frame.
    camera_pose
        The camera-to-world pose in meters: a 4 × 4 matrix as text, NPY or JSON, or one BOP, Open3D,
        TUM or nerfstudio file for all frames. The outputs are then in the world frame.
    prior
        A shipped prior's name or a prior's file; general by default. Clusters that it rejects are
        left out.
    up
        z, -y or a vector X,Y,Z, within 10° of the support plane's normal.
    sensor
        X,Y,Z of the camera or LiDAR that recorded a cloud.
    support_plane
        A,B,C,D of the known plane Ax + By + Cz = D, with its normal up, in the output's frame.
    workspace
        XMIN,YMIN,ZMIN,XMAX,YMAX,ZMAX in the output's frame. Objects outside it are left out.
    export
        Also write the scene as mjcf, urdf or glb.
    confidence
        Inflate the exported collision geometry to hold this fraction of the true surface, as 0.9.
    density
        The objects' density in an export, in kg/m³.
    report
        Also write an offline page (.html) or a figure (.png).
    json
        Print the support plane, the objects and the clusters left out, as one line.
    overwrite
        Replace an earlier scene in the directory. An input is never replaced.
    seed
        The same seed gives the same meshes.
    """
    if not frames:
        raise InputError("name at least one depth image or cloud to read")
    validate_export_options(export, confidence, density)
    frame, sources = frames[0], (*frames, *intrinsics, *mask, *color, *camera_pose, prior)
    inputs = [Path(path) for path in sources if path]
    names = [MANIFEST] if export is None else [MANIFEST, get_export_format(export).main_file]
    validate_output_names(output, names, inputs, overwrite)
    if report:
        validate_report_path(report)
        validate_distinct_paths([Job(frame, output, report=report)], inputs)
        validate_output_path(report, overwrite)
    with show_progress(frame.name) as progress:
        scene = shapefill.complete_scene(
            list(frames),
            prior,
            mask=list(mask) or None,
            color=list(color) or None,
            intrinsics=list(intrinsics) or None,
            camera_pose=list(camera_pose) or None,
            depth_scale=depth_scale,
            up=up,
            sensor=sensor,
            support_plane=support_plane,
            workspace=workspace,
            seed=seed,
            device=device,
            progress=progress,
        )
        scene.save(output, export, overwrite, progress, confidence=confidence, density=density)
        if report:
            write_report(scene, report, frame.name, overwrite)
    for note in scene.notes:
        logger.info(f"{frame}: {note}")
    for cluster in scene.left_out:
        if cluster.label is not None:
            logger.info(f"{frame}: label {cluster.label} is left out: {cluster.reason}")
    counts = f"objects: {len(scene.objects)}, clusters left out: {len(scene.left_out)}"
    logger.info(f"{frame} -> {output} ({counts})")
    if json:
        run = {"frame": str(frame), "output": str(output), "seconds": round(scene.seconds, 3)}
        print(dumps(run | {"frames": list(map(str, frames))} | scene.summary()))
