"""Give aligned shapes a random heading, size and origin, to test the alignment in `train`.

python benchmarks learning.scatter_shapes cars.npy scattered/ --count 200
"""

from pathlib import Path

import cyclopts
import numpy as np

from shapefill.geometry.sampling import sample_indices
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import build_similarity, build_z_rotation, transform_points
from shapefill.io.files import read_shapes, write_shape


def scatter_shapes(stack: Path, output_directory: Path, count: int = 200, seed: int = 0) -> None:
    rng, shapes = np.random.default_rng(seed), read_shapes(stack)
    for index in sample_indices(len(shapes), count, rng):
        heading, size = rng.uniform(0, 2 * np.pi, ()), 10 ** rng.uniform(-1, 1)
        pose = build_similarity(build_z_rotation(heading), size, rng.normal(0, 10, 3))
        write_shape(
            Shape(transform_points(pose, shapes[index].points)),
            output_directory / f"{index:04}.ply",
        )


if __name__ == "__main__":
    cyclopts.run(scatter_shapes)
