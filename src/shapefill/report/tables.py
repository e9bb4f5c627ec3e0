"""The text of a report's tables."""

import numpy as np

from shapefill.completion.result import Result

MILLIMETERS_PER_UNIT = {"mm": 1, "cm": 10, "m": 1000}


def format_measurements(result: Result) -> list[list[str]]:
    """Return a header and a row for each part, in mm and ml if the scan's unit is known."""
    parts, scale = result.measurements, MILLIMETERS_PER_UNIT.get(result.length_unit or "")
    levels = [k if v.get("is_scanned", True) else f"{k}, not scanned" for k, v in parts.items()]
    columns = [["Part", *levels]]
    names = (name for entries in parts.values() for name in entries if name != "is_scanned")
    for name in dict.fromkeys(names):
        unit, factor = "", 1.0
        if scale:
            unit, factor = (", ml", scale**3 / 1000) if name == "volume" else (", mm", scale)
        cells = [name.replace("_", " ").capitalize() + unit]
        for entry in (entries.get(name) for entries in parts.values()):
            numbers = factor * np.r_[entry["value"], entry["interval"]] if entry else ()
            template = "{:.0f} ({:.0f}\u2013{:.0f})" if scale else "{:.3g} ({:.3g}\u2013{:.3g})"
            cells.append(template.format(*numbers) if entry else "")
        columns.append(cells)
    return [list(row) for row in zip(*columns, strict=True)] if parts else []


def format_statistics(result: Result, as_mesh: bool) -> dict[str, str]:
    """Return the counts, the size along the scan's axes and, for a mesh, its volume and checks."""
    shape, summary = result.get_shape(as_mesh), result.summary(as_mesh)
    clutter_count = int((~result.inlier).sum())
    extents = np.ptp(shape.points if as_mesh else shape.points[result.inlier], axis=0)
    uncertainty = shape.fields["uncertainty"][shape.fields["observed"] == 0]
    unit = f" {result.length_unit}" if result.length_unit else ""
    statistics = {
        "Prior": result.prior,
        "Fit": f"{result.fit:.0%}",
        "Scan points": f"{len(result.scan.points):,}",
        "Generated points": f"{len(uncertainty):,}",
        "Clutter points": f"{clutter_count:,}" if clutter_count else "",
        "Median uncertainty": f"{np.median(uncertainty):.3g}{unit}" if len(uncertainty) else "",
        "Rows skipped": f"{result.scan.skipped:,}" if result.scan.skipped else "",
        "Seconds": f"{result.seconds:.2f}",
        "Size in X, Y, Z": " × ".join(f"{extent:.4g}" for extent in extents) + (unit or " "),
    }
    if "volume" in summary:
        statistics["Volume"] = f"{summary['volume']:.4g}" + (f"{unit}³" if unit else " ")
    for key, value in summary.get("checks", {}).items():
        name = key.removeprefix("is_").replace("_", " ").capitalize()
        statistics[name] = ("no", "yes")[value] if isinstance(value, bool) else f"{value:,}"
    return {name: value for name, value in statistics.items() if value}
