"""Escaping, joining and normalizing user-supplied file and class names."""

import re
import unicodedata
from collections.abc import Sequence

# Control characters, line separators, bidirectional overrides, and surrogates (undecodable bytes).
_UNPRINTABLE_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_unprintable(text: str) -> str:
    """Backslash-escape the characters of `text` that could break a line or control a terminal."""
    return _UNPRINTABLE_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)


def join_with_and(names: Sequence[str]) -> str:
    """Join the non-empty sequence `names` in the form "a, b and c"."""
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def normalize_name(name: str) -> str:
    """Return a comparison key for `name` that ignores case, spacing and a number's leading zeros.

    Typed names differ from directory names in case and spacing, and spreadsheets turn 007 into 7.
    """
    folded = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return re.sub(r"^0+(?=\d+$)", "", folded)
