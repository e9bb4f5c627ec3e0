"""The public exceptions.

A message names an option as `keyword` or `keyword=value`, in backticks. The command prints these
as its flags.
"""

from collections.abc import Callable


class InputError(ValueError):
    """Invalid input or usage, or a scan that needs a hint."""

    status = 2  # the command's exit status


class NoFit(RuntimeError):  # noqa: N818
    """The prior does not explain the scan."""

    status = 3


def capture_failure[T](function: Callable[..., T], *arguments: object) -> T | InputError | NoFit:
    """Return the result of `function`, or the error with which it rejects its input."""
    try:
        return function(*arguments)
    except (InputError, NoFit) as error:
        return error
