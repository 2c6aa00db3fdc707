"""Word vectors and WordNet nouns as plain tables, usable without gensim or nltk."""

import json
import re
from collections import deque
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

# Word vectors from every source are brought to this dimension, which keeps a bundle small.
WORD_VECTOR_DIM = 64


@dataclass(frozen=True)
class Vocabulary:
    """GloVe vectors and the WordNet noun hierarchy. Either may be empty.

    A sense is identified by its WordNet id, such as n02012849.

    Attributes:
        words: The words that have a vector.
        vectors: (words, 64). Only directions matter, so each row is scaled to the int8 range.
        senses: Lemma -> space-separated sense ids, the most frequent first.
        lemmas: Sense id -> its first lemma.
        parents: Sense id -> space-separated ids of its hypernyms.
        name_overrides: Class name -> the meaning that the user assigned to it.
    """

    words: list[str] = field(default_factory=list)
    vectors: NDArray[np.int8] = field(
        default_factory=lambda: np.zeros((0, WORD_VECTOR_DIM), np.int8)
    )
    senses: dict[str, str] = field(default_factory=dict)
    lemmas: dict[str, str] = field(default_factory=dict)
    parents: dict[str, str] = field(default_factory=dict)
    name_overrides: dict[str, str] = field(default_factory=dict)

    @property
    def table_names(self) -> list[str]:
        """The names of the non-empty tables: "GloVe", "WordNet", both or neither."""
        return [name for name, table in (("GloVe", self.words), ("WordNet", self.senses)) if table]

    @cached_property
    def word_indices(self) -> dict[str, int]:
        """The row of `vectors` for each word."""
        return {word: index for index, word in enumerate(self.words)}

    def get_ancestor_distances(self, sense: str) -> dict[str, int]:
        """Return the shortest hypernym path length from `sense` to itself and to each ancestor."""
        distances = {sense: 0}
        queue = deque([sense])
        while queue:
            child = queue.popleft()
            for parent in self.parents.get(child, "").split():
                if parent not in distances:
                    distances[parent] = distances[child] + 1
                    queue.append(parent)
        return distances

    def format_sense_name(self, sense: str) -> str:
        """Return the nltk synset name, such as crane.n.05, of the sense id `sense`."""
        lemma = self.lemmas[sense]
        return f"{lemma}.n.{self.senses[lemma].split().index(sense) + 1:02}"

    def resolve_sense(self, text: str) -> str | None:
        """Return the sense id for an id or a synset name such as crane.n.05, or None if unknown."""
        text = text.strip().lower()
        if match := re.fullmatch(r"(.+)\.n\.(\d{1,3})", text):
            sense_ids = self.senses.get(match[1], "").split()
            sense_number = int(match[2])
            return sense_ids[sense_number - 1] if 1 <= sense_number <= len(sense_ids) else None
        return text if text in self.lemmas else None

    def to_bytes(self) -> bytes:
        """Serialize the vocabulary as a safetensors file, with the tables as embedded JSON."""
        tables = {
            "words": self.words,
            "senses": self.senses,
            "lemmas": self.lemmas,
            "parents": self.parents,
            "meanings": self.name_overrides,
        }
        encoded_tables = np.frombuffer(json.dumps(tables).encode(), np.uint8)
        return safetensors.numpy.save({"tables": encoded_tables, "vectors": self.vectors})

    @staticmethod
    def from_bytes(content: bytes) -> "Vocabulary":
        """Deserialize a vocabulary that `to_bytes` wrote."""
        arrays = safetensors.numpy.load(content)
        tables = json.loads(arrays["tables"].tobytes())
        return Vocabulary(
            vectors=arrays["vectors"], name_overrides=tables.pop("meanings"), **tables
        )
