"""The entry point: its commands, and what each kind of failure prints and exits with."""

import gc
import io
import os
import signal
import sys

from cyclopts import App, CycloptsError, Parameter

from shapefill.cli.console import log_to_stderr, logger
from shapefill.errors import InputError, NoFit

COMMANDS = {
    "complete": "Complete partial scans, each in its own frame and units.",
    "complete-scene": "Complete every object in a depth frame or a cloud.",
    "train": "Train a prior on a directory of complete shapes.",
    "generate": "Sample new shapes from a prior.",
    "simulate": "Make partial scans from complete shapes.",
    "evaluate": "Score completions against the ground truth.",
    "measure": "Measure the vertebrae of complete spines.",
    "info": "Show what is read from a file.",
    "priors": "List the shipped priors and their cards.",
}
INTERRUPTED_STATUS = 130
GC_THRESHOLD = 200_000  # the imports allocate that many objects, and none is garbage


@log_to_stderr()
def run(arguments: list[str]) -> int:
    """Run one command, and return its exit status."""
    app = App(
        name="shapefill",
        help="Complete partial 3D scans with diffusion priors.",
        help_epilogue="Exit status: 0 done; 2 bad input or usage; 3 the prior does not fit.",
        default_parameter=Parameter(negative=(), consume_multiple=True),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for order, (name, summary) in enumerate(COMMANDS.items()):
        # Named, not imported: --help should not wait for SciPy.
        module = name.replace("-", "_")
        app.command(f"shapefill.cli.{module}:{module}", name=name, help=summary, sort_key=order)
    try:
        return app(arguments, exit_on_error=False, print_error=False) or 0
    except CycloptsError as error:
        error.verbose = False
        logger.error(f"{error} See --help.")
        return InputError.status
    except (InputError, NoFit) as error:
        logger.error(str(error))
        return error.status
    except PermissionError as error:
        logger.error(f"{error.filename}: {error.strerror}")
        return InputError.status
    except KeyboardInterrupt:
        logger.error("interrupted")
        return INTERRUPTED_STATUS


def main() -> None:
    # SIGTERM unwinds like SIGINT, so that no temporary file is left behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(GC_THRESHOLD)
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a name's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = run(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:  # such as a pipe into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    gc.freeze()  # spares the collections at exit
    sys.exit(status)
