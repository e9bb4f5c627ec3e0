"""The whole `complete` command on scanner data, beside screened Poisson reconstruction.

python benchmarks speed.scanner SCAN... [--poisson]

--poisson needs PyMeshLab, which is GPL and so no dependency: install it separately. Its time is
that of a process that reads a cloud, estimates normals, reconstructs at depth 8 and writes it.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cyclopts
import numpy as np
import trimesh
from objects.mesh_scans import compute_distances, count_intersecting_faces
from speed.large_scan import measure_command

from shapefill.geometry.sampling import sample_rows
from shapefill.io.files import read_shape

POISSON_SCRIPT = """
import sys, pymeshlab
meshes = pymeshlab.MeshSet()
meshes.load_new_mesh(sys.argv[1])
meshes.compute_normal_for_point_clouds()
meshes.generate_surface_reconstruction_screened_poisson(depth=8)
meshes.save_current_mesh(sys.argv[2])
"""


def print_row(scan: Path, method: str, seconds: float, output: Path) -> None:
    mesh = trimesh.load_mesh(output)
    points = sample_rows(read_shape(scan).points, 50_000).astype(float)
    distance = np.percentile(compute_distances(points, mesh), 95)
    cells = f"{len(mesh.faces):,} | {distance:.3g} | {mesh.is_volume} | {mesh.volume:.4g}"
    cells += f" | {count_intersecting_faces(mesh)}"
    print(f"| {scan.stem} | {method} | {seconds:.1f} | {cells} |", flush=True)


def main(*scans: Path, poisson: bool = False) -> None:
    """Print a table for `scans`. With `poisson`, which takes PLY clouds, add its rows."""
    print("| Scan | Method | Seconds | Faces | 95% distance | Closed | Volume | Intersecting |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "mesh.ply")
        for scan in scans:
            seconds, _ = measure_command(["complete", scan, "-o", output, "--mesh", "--overwrite"])
            print_row(scan, "shapefill", seconds, output)
            if poisson:
                start = time.perf_counter()
                subprocess.run([sys.executable, "-c", POISSON_SCRIPT, scan, output], check=True)
                print_row(scan, "Poisson", time.perf_counter() - start, output)


if __name__ == "__main__":
    cyclopts.run(main)
