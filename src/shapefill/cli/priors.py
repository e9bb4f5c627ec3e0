"""shapefill priors"""

from json import dumps
from textwrap import shorten
from typing import Any

from shapefill.cli.console import escape_control_characters
from shapefill.priors.registry import list_shipped_priors, load_prior

MAX_LINE_LENGTH = 600  # a credit can list hundreds of authors


def priors(*names: str, json: bool = False) -> None:
    """List the shipped priors and their cards.

    Parameters
    ----------
    names
        Names of shipped priors, or prior files. By default, all shipped priors.
    json
        Print one JSON object for each.
    """
    for prior in [load_prior(name) for name in names or list_shipped_priors()]:
        if json:
            print(dumps({"name": prior.name, "kind": prior.kind, **prior.card}))
            continue
        print(escape_control_characters(f"{prior.name} ({prior.kind})"))
        for key, value in prior.card.items():
            lines = value.values() if key == "credits" and isinstance(value, dict) else [value]
            for index, line in enumerate(lines):
                text = shorten(format_value(line), MAX_LINE_LENGTH, placeholder=" [see --json]")
                print(escape_control_characters(f"  {'' if index else key:<9} {text}"))
        print()


def format_value(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key.replace('_', ' ')}: {format_value(v)}" for key, v in value.items())
    return str(value)
