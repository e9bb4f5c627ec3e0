"""Log messages and progress on standard error. Users' text is never interpreted as markup."""

import logging
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from shapefill.progress import Progress

LOG_INTERVAL_SECONDS = 10.0
OPTION_REFERENCE = re.compile(
    r"`(method|pose|up|sensor|size|parts|points|samples|label|force|seed|device|prior|overwrite"
    r"|count|max_faces|mesh|mask|intrinsics|depth_scale|color|export|camera_pose"
    r"|support_plane|workspace|confidence|density"
    r"|kind|minutes|start|rate|widths|blocks|point_width|depth(?==)|grid_size|procedural_fraction"
    r")(?:=True|='?([\w.,+-]+)'?)?`"
)

logger = logging.getLogger("shapefill")


def escape_control_characters(text: str) -> str:
    """Return `text` as one line, with the control characters of a file name escaped."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def replace_keywords_with_flags(message: str) -> str:
    """Rewrite `pose='aligned'` as --pose aligned, and `force=True` as --force."""

    def format_flag(match: re.Match[str]) -> str:
        name = "from" if match[1] == "start" else match[1].replace("_", "-")  # a Python keyword
        return f"--{name} {match[2] or ''}".rstrip()

    return OPTION_REFERENCE.sub(format_flag, message)


class CommandFormatter(logging.Formatter):
    """Formats a record as one line in the command's terms. Errors carry the program's name."""

    def format(self, record: logging.LogRecord) -> str:
        prefix = "shapefill: " if record.levelno >= logging.ERROR else ""
        return prefix + escape_control_characters(replace_keywords_with_flags(record.getMessage()))


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Print the package's log records of level INFO and above while the context is active."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(CommandFormatter())
    previous_handlers, previous_level = logger.handlers, logger.level
    logger.handlers = [handler]
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers = previous_handlers
        logger.setLevel(previous_level)


@contextmanager
def show_progress(title: str = "") -> Iterator[Progress]:
    """Yield a `Progress` that draws a transient bar on a terminal, and logs otherwise."""
    if not sys.stderr.isatty():
        last_time = time.monotonic()

        def log_progress(stage: str, fraction: float) -> None:
            nonlocal last_time
            if time.monotonic() - last_time >= LOG_INTERVAL_SECONDS:
                last_time = time.monotonic()
                logger.info(f"{title} {stage}: {fraction:.0%}".strip())

        yield log_progress
        return
    from rich import progress as rich
    from rich.console import Console

    label = rich.TextColumn("{task.description}", markup=False)
    columns = (label, rich.BarColumn(), rich.TaskProgressColumn(), rich.TimeElapsedColumn())
    console = Console(stderr=True)
    with rich.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape_control_characters(title), total=None)

        def update_bar(stage: str, fraction: float) -> None:
            description = escape_control_characters(f"{title} {stage}".strip())
            bar.update(task, description=description, total=1, completed=fraction)

        with log_to_stderr():  # rich has replaced sys.stderr, to print above the bar
            yield update_bar
