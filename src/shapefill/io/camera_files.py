"""Parsing the files that hold intrinsics or poses, and matching their entries to frames."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from shapefill.errors import InputError
from shapefill.io.limits import validate_limit
from shapefill.io.text_layout import normalize_number, split_data_row

MAX_FILE_BYTES = 50_000_000
MAPPING_KEY = re.compile(r'^\s*"?\w+"?:(?=\s)', re.MULTILINE)

type FramePaths = Sequence[Path | None]
"""The file of each frame; None for an array."""


def read_document(path: Path) -> Any:
    """Return the content of a JSON, YAML or NPY file, or the numeric rows of any other text."""
    validate_limit(path.stat().st_size, "bytes", MAX_FILE_BYTES)
    if (suffix := path.suffix.lower()) == ".npy":
        return np.load(path, mmap_mode="r").tolist()
    content = path.read_bytes()
    text = unicodedata.normalize("NFKC", content.decode(json.detect_encoding(content), "replace"))
    if suffix == ".json" or text.lstrip().startswith('{"'):
        return json.loads(text)
    if suffix in (".yaml", ".yml") or len(MAPPING_KEY.findall(text)) > 1 or ": [" in text:
        # OpenCV writes a nonstandard directive and tags. `ros2 topic echo` prints many documents.
        text = re.sub(r"%YAML:[\d.]+|!!opencv-[\w-]+", "", text)
        return next(filter(None, yaml.safe_load_all(text)), None)
    rows = filter(None, map(split_data_row, re.sub(r"[][]", " ", text).splitlines()))
    return [[float(normalize_number(cell) or cell) for cell in row if cell] for _, row in rows]


def split_entries(document: Any, table_key: str = "") -> list[dict[str, Any]]:
    """Return a mapping for each image. A BOP entry gains `image_id`; a table gets `table_key`."""
    match document:
        case {"frames": [dict(), *_] as entries} | {"parameters": [dict(), *_] as entries}:
            return [document | entry for entry in entries]  # nerfstudio, Open3D
        case [dict(), *_]:
            return document
        case dict() if document and all(str(key).isdecimal() for key in document):
            return [entry | {"image_id": int(key)} for key, entry in document.items()]
        case [_, *_]:
            return [{table_key: document}]
    return [document if isinstance(document, dict) else {}]


def match_entries(entries: list[dict[str, Any]], path: Path, frames: FramePaths) -> list[int]:
    """Return the index of each frame's entry in the file `path`: by name, or else in order."""
    indices: dict[object, set[int]] = defaultdict(set)
    for index, entry in enumerate(entries):
        indices[entry.get("image_id")].add(index)
        for name in filter(None, map(entry.get, ("depth_file_path", "file_path"))):
            image = path.parent / name.replace("\\", "/")
            for key in (image.resolve(), image.stem):
                indices[key].add(index)
    indices.pop(None, None)
    matches = []
    for frame in filter(None, frames):
        image_id = int(frame.stem) if frame.stem.isdecimal() else None
        found = [indices.get(key, ()) for key in (frame.resolve(), frame.stem, image_id)]
        matches += [min(one) for one in found if len(one) == 1][:1]
        if image_id is not None and "image_id" in entries[0] and image_id not in indices:
            raise InputError(f"has no entry for image {image_id}, which is {frame}")
    if len(matches) == len(frames):
        return matches
    if matches or len(entries) != len(frames):
        raise InputError(
            f"its entry count is {len(entries):,}, the frame count is {len(frames):,}, and "
            f"{len(matches):,} of the frames are named in it; each frame needs its own entry"
        )
    return list(range(len(frames)))
