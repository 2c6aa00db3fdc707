"""The lookup key of a name, which the table's builder and its reader share."""

import unicodedata

# Characters of an indexed name that its key omits.
_IGNORED_BYTES = b" -'._"
_SPELLING_VARIANTS = ((b"grey", b"gray"), (b"colour", b"color"))
_APOSTROPHES = str.maketrans(dict.fromkeys("`\u00b4\u2018\u2019\u02bb\u02bc", "'"))


def strip_accents(text: str) -> str:
    """Return `text` without combining marks, and with every apostrophe as U+0027."""
    decomposed = unicodedata.normalize("NFKD", text.translate(_APOSTROPHES))
    return "".join(char for char in decomposed if not unicodedata.combining(char))


def fold_names(names: bytes) -> bytes:
    """Convert ASCII `names` to keys, and leave tabs, newlines and digits unchanged.

    One call converts a whole shard of the name index, so the table does not store its keys.
    """
    keys = names.lower().translate(None, _IGNORED_BYTES)
    for variant, spelling in _SPELLING_VARIANTS:
        keys = keys.replace(variant, spelling)
    return keys


def compute_key(name: str) -> str:
    """Return the key of `name`, which ignores case, accents, spaces, hyphens and apostrophes."""
    return fold_names(strip_accents(name).encode(errors="replace")).decode()
