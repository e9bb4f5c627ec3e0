"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

Output = Annotated[Path, Parameter(name=["--output", "-o"])]
Seed = Annotated[int, Parameter(help="The same seed gives the same bytes.")]
Device = Annotated[str, Parameter(help="auto, cpu or cuda. Only training takes a GPU for auto.")]
Vector = Annotated[str | None, Parameter(allow_leading_hyphen=True)]
"""An axis or X,Y,Z, which may start with a minus sign."""
