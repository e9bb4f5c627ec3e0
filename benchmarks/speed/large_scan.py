"""Time and memory of the whole `complete` command as a scan grows to five million points.

python benchmarks speed.large_scan [--formats .ply .laz .xyz] [--counts 500000 5000000]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from shapefill.geometry.sampling import upsample_points
from shapefill.geometry.shape import Shape
from shapefill.io.files import read_shape, write_shape

EXAMPLE = Path(__file__).parents[2] / "examples" / "chair-scan.ply"
CHUNK_SIZE = 100_000


def upsample_scan(source: Path, count: int) -> Shape:
    """Upsample in chunks, because a child's peak memory is never reported below its parent's."""
    points, rng = read_shape(source).points, np.random.default_rng(0)
    chunks = [
        upsample_points(points, min(CHUNK_SIZE, count - start), rng).astype(points.dtype)
        for start in range(0, count, CHUNK_SIZE)
    ]
    return Shape(np.concatenate(chunks))


def measure_command(arguments: list) -> tuple[float, float]:
    """Return a command's seconds and peak gigabytes, from the start of Python to its exit."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "shapefill", *arguments]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, usage.ru_maxrss * unit / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scan", type=Path, default=EXAMPLE)
    parser.add_argument("--prior", default="chair")
    parser.add_argument("--formats", nargs="+", default=[".ply"])
    parser.add_argument("--counts", nargs="+", type=int, default=[500_000, 1_500_000, 5_000_000])
    options = parser.parse_args()
    print("| Scan | Points | Seconds | Peak GB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for suffix in options.formats:
            for count in options.counts:
                path = Path(directory, f"scan{suffix}")
                write_shape(upsample_scan(options.scan, count), path, overwrite=True)
                output_arguments = ["-o", path.with_name("whole.ply"), "--overwrite"]
                seconds, gigabytes = measure_command(
                    ["complete", path, *output_arguments, "--prior", options.prior]
                )
                print(f"| {suffix} | {count:,} | {seconds:.1f} | {gigabytes:.2f} |", flush=True)


if __name__ == "__main__":
    main()
