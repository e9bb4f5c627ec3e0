"""Time and memory of the whole `complete` command as a scanned mesh grows to two million faces.

python benchmarks speed.large_mesh [--counts 200000 2000000]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from speed.large_scan import measure_command

from shapefill.geometry.shape import COLOR_FIELDS, Shape
from shapefill.io.files import write_shape


def build_scan(face_count: int) -> Shape:
    """Return a colored, finely ridged ovoid with a ragged edge, small holes and no back."""
    side = round((face_count / 2) ** 0.5) + 1
    azimuths, polar_angles = np.meshgrid(np.linspace(-2, 2, side), np.linspace(0.15, 2.4, side))
    radii = 1 + 0.1 * np.cos(3 * azimuths) * np.sin(polar_angles)
    radii += 0.004 * np.sin(60 * azimuths) * np.sin(80 * polar_angles) * np.sin(polar_angles)
    widths = 0.6 * radii * np.sin(polar_angles)
    points = np.stack(
        [widths * np.cos(azimuths), widths * np.sin(azimuths), radii * np.cos(polar_angles)], -1
    ).reshape(-1, 3)
    corners = np.arange(side**2).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    faces = np.hstack([corners, corners + side, corners + side + 1])
    faces = np.vstack([faces, np.hstack([corners, corners + side + 1, corners + 1])])
    is_removed = np.random.default_rng(0).random(len(faces)) < 0.001
    is_removed |= (np.abs(azimuths) > 1.98 + 0.02 * np.sin(150 * polar_angles)).flat[faces[:, 0]]
    colors = (127 + 127 * np.sin(9 * points)).astype(np.uint8)
    fields = dict(zip(COLOR_FIELDS, colors.T, strict=False))
    return Shape(points.astype(np.float32), faces[~is_removed], fields)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", nargs="+", type=int, default=[200_000, 600_000, 2_000_000])
    print("| Triangles | Seconds | Peak GB |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for count in parser.parse_args().counts:
            path = Path(directory, "scan.ply")
            write_shape(build_scan(count), path, overwrite=True)
            arguments = ["complete", path, "-o", path.with_name("closed.glb"), "--overwrite"]
            seconds, gigabytes = measure_command(arguments)
            print(f"| {count:,} | {seconds:.1f} | {gigabytes:.2f} |", flush=True)


if __name__ == "__main__":
    main()
