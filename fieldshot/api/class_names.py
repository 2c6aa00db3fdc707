"""Shows how a model's semantic tables interpret class names."""

from dataclasses import dataclass

from fieldshot.export.word_sources import read_vocabulary
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import PathLike
from fieldshot.runtime.heads.names.matching import match_names
from fieldshot.runtime.heads.names.overrides import NameOverrides, read_name_overrides
from fieldshot.runtime.models.bundle import open_bundle
from fieldshot.runtime.support.listing import SupportSource, list_support

_MAX_SHOWN_ANCESTORS = 3


@dataclass(frozen=True)
class NameMatch:
    """The words and the WordNet senses that a class name was matched to."""

    label: str
    words: tuple[str, ...]  # those that have a word vector
    senses: tuple[str, ...]  # its sense and then its nearest ancestors; empty if it has no sense


def match_class_names(
    support: SupportSource,
    *,
    model: PathLike | None = None,
    glove: PathLike | None = None,
    wordnet: PathLike | None = None,
    meanings: NameOverrides = None,
) -> list[NameMatch]:
    """Return the match of each class name in `support`.

    Args:
        model: the bundle whose semantic tables are used.
        glove, wordnet: the sources to build the tables from, instead of `model`.
        meanings: overrides for class names, as for `Classifier`.
    """
    if bool(model) == bool(glove or wordnet):
        raise FieldshotError("specify either --model, or --glove and --wordnet")
    labels = list_support(support).labels
    vocabulary = open_bundle(model).load_vocabulary() if model else read_vocabulary(glove, wordnet)
    if not vocabulary.table_names:
        raise FieldshotError(f"{model} has no semantic tables: it does not use class names")

    def describe_sense(sense: str) -> tuple[str, ...]:
        # The first entry is the sense itself.
        ancestors = list(vocabulary.get_ancestor_distances(sense))[1 : 1 + _MAX_SHOWN_ANCESTORS]
        ancestor_names = (vocabulary.lemmas[ancestor] for ancestor in ancestors)
        return vocabulary.format_sense_name(sense), *ancestor_names

    matches = match_names(vocabulary, labels, read_name_overrides(meanings, labels))
    return [
        NameMatch(label, match.words, describe_sense(match.sense) if match.sense else ())
        for label, match in zip(labels, matches, strict=True)
    ]
