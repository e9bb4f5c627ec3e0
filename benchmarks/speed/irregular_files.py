"""CPU time to read an irregular file, beside that of its regular equivalent.

python benchmarks speed.irregular_files
"""

import tempfile
import time
import tracemalloc
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from shapefill.errors import InputError
from shapefill.io.files import read_shape


def create_ply(quad_count: int) -> bytes:
    """Return a mesh of 600,000 faces, with `quad_count` quads in the middle."""
    header = (
        "ply\nformat binary_little_endian 1.0\nelement vertex 300000\nproperty float x\n"
        "property float y\nproperty float z\nelement face 600000\n"
        "property list uchar int vertex_indices\nend_header\n"
    )
    vertices = np.random.default_rng(0).random((300_000, 3), np.float32).tobytes()
    triangle, quad = (bytes([n]) + np.arange(n, dtype="<i4").tobytes() for n in (3, 4))
    faces = triangle * 300_000 + quad * quad_count + triangle * (300_000 - quad_count)
    return header.encode() + vertices + faces


def create_csv(cell: str) -> bytes:
    """Return 300,000 rows, of which every 10,000th has `cell` as its intensity."""
    rows = "0.12345,0.23456,0.34567,1\n" * 9_999 + f"1.5,1.5,1.5,{cell}\n"
    return f"x,y,z,intensity\n{rows * 30}".encode()


def create_expanding_nrrd() -> bytes:
    """Return 2 MB whose header declares 64 voxels, and whose stream expands to 2 GiB."""
    compressor = zlib.compressobj(9, zlib.DEFLATED, -15)
    block = compressor.compress(bytes(2**24)) + compressor.flush(zlib.Z_FULL_FLUSH)
    header = b"NRRD0004\ntype: uint8\ndimension: 3\nsizes: 4 4 4\nencoding: gzip\n\n"
    return header + b"\x1f\x8b\x08\0\0\0\0\0\0\xff" + block * 128


def measure_read(path: Path) -> float:
    start = time.process_time()
    with suppress(InputError):
        read_shape(path)
    return time.process_time() - start


def main() -> None:
    files = {
        "triangles.ply": create_ply(0),
        "one-quad.ply": create_ply(1),
        "full.csv": create_csv("1"),
        "empty-cells.csv": create_csv(""),
        "text-cells.csv": create_csv("n/a"),
        "expands-to-2-gib.nrrd": create_expanding_nrrd(),
    }
    with tempfile.TemporaryDirectory() as directory:
        for name, content in files.items():
            (path := Path(directory, name)).write_bytes(content)
            seconds = min(measure_read(path) for _ in range(5))
            tracemalloc.start()
            measure_read(path)
            peak_bytes = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print(f"{name:<22} {seconds:.3f} s {peak_bytes / 1e6:6.1f} MB allocated")


if __name__ == "__main__":
    main()
