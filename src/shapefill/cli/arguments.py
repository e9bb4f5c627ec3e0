"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

Output = Annotated[Path, Parameter(name=["--output", "-o"])]
Vector = Annotated[str | None, Parameter(allow_leading_hyphen=True)]
"""An axis or X,Y,Z, which may start with a minus sign."""
