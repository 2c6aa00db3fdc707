"""The `names` command, which shows how class names map to words and WordNet senses."""

from typing import Any

import click

from fieldshot.commands import options
from fieldshot.runtime.base.text import escape_unprintable


@click.command("names")
@options.support
@options.model
@options.glove
@options.wordnet
@options.meanings
def print_class_names(**kwargs: Any) -> None:
    """Show the words and the WordNet sense that each class name maps to.

    The tables are those of --model, or else those named by --glove and --wordnet.
    """
    from fieldshot.api.class_names import match_class_names

    for match in match_class_names(**kwargs):
        words = " ".join(match.words) or "none"
        sense = " < ".join(match.senses) or "none"
        print(escape_unprintable(match.label))
        print(escape_unprintable(f"    words: {words}; sense: {sense}"))
