"""The `info` command, which describes the installation and a model."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import click

from fieldshot.commands import options
from fieldshot.runtime.base.text import escape_unprintable

_MAX_LIST_ITEMS = 5


@click.command("info")
@options.model
@click.option("--support", type=options.PATH, help="Also list this support set's classes.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def print_info(model: Path | None, support: Path | None, as_json: bool) -> None:
    """Describe this installation and a model. Never uses the network."""
    from fieldshot.api.deploy.system_info import describe

    info = describe(model=model, support=support)
    if as_json:
        print(json.dumps(info, indent=2))
    else:
        print("\n".join(map(escape_unprintable, _format_outline(info))))


def _format_outline(info: Mapping[str, object], indent: str = "") -> Iterator[str]:
    """Yield a line for each entry of `info`, indenting nested mappings and truncating lists."""
    for name, value in info.items():
        if isinstance(value, Mapping):
            yield f"{indent}{name}:"
            yield from _format_outline(value, indent + "  ")
        elif isinstance(value, list):
            items = ", ".join(map(str, value[:_MAX_LIST_ITEMS])) or "none"
            omitted_count = len(value) - _MAX_LIST_ITEMS
            suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
            yield f"{indent}{name}: {items}{suffix}"
        else:
            yield f"{indent}{name}: {value}"
