"""Reading GloVe word vectors and WordNet's nouns into a vocabulary."""

import contextlib
import gzip
import itertools
import logging
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fieldshot.runtime.base.arrays import EPSILON, normalize_rows
from fieldshot.runtime.base.errors import FieldshotError, require_extra
from fieldshot.runtime.base.files import PathLike
from fieldshot.runtime.models.vocabulary import WORD_VECTOR_DIM, Vocabulary

logger = logging.getLogger(__name__)

_MAX_WORD_COUNT = 500_000
_GENSIM_DATA_URL = "https://github.com/RaRe-Technologies/gensim-data/releases/download"
# WordNet's pointer symbols for a hypernym and an instance hypernym.
_HYPERNYM_POINTERS = ("@", "@i")


def read_vocabulary(glove: PathLike | None, wordnet: PathLike | None) -> Vocabulary:
    """Return a vocabulary with the tables of whichever sources are given.

    Args:
        glove: a text file of word vectors, or a model name in gensim's downloader.
        wordnet: a directory that contains WordNet's database files, or "nltk".
    """
    senses, lemmas, parents = _read_wordnet(wordnet) if wordnet else ({}, {}, {})
    if not glove:
        return Vocabulary(senses=senses, lemmas=lemmas, parents=parents)
    words, vectors = _read_vectors(_locate_vectors(glove))
    return Vocabulary(words, vectors, senses, lemmas, parents)


def _locate_vectors(glove: PathLike) -> Path:
    """Return the path of the vector file, downloading it if `glove` is a gensim model name."""
    path = Path(glove)
    if path.is_file():
        return path
    if not str(glove).startswith("glove-"):
        raise FieldshotError(
            f"--glove {glove} is neither a file nor a name such as glove-wiki-gigaword-300"
        )
    try:
        import gensim.downloader
    except ModuleNotFoundError as error:
        raise FieldshotError(
            "downloading vectors needs gensim, which has no build for Python 3.14 or later; "
            f"download {_GENSIM_DATA_URL}/{glove}/{glove}.gz and pass that file as --glove"
        ) from error
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return Path(gensim.downloader.load(str(glove), return_path=True))
    except Exception as error:
        # The downloader raises plain Exception, among others.
        raise FieldshotError(
            f"gensim cannot download {glove}; pass a file as --glove instead ({error})"
        ) from error


def _read_vectors(path: Path) -> tuple[list[str], NDArray[np.int8]]:
    """Return the file's lower-case words and their vectors (words, WORD_VECTOR_DIM) in INT8."""
    logger.info("Reading word vectors from %s", path)
    open_file = gzip.open if path.suffix == ".gz" else open
    vector_text_by_word: dict[str, str] = {}
    try:
        with open_file(path, "rt", encoding="utf-8") as lines:
            for line in itertools.islice(lines, _MAX_WORD_COUNT):
                word, _, vector_text = line.partition(" ")
                # Class names are split into lower-case words, so no other entry is looked up.
                # This also skips the header of two counts that gensim's copies start with.
                if word.isalpha() and word == word.lower():
                    vector_text_by_word.setdefault(word, vector_text)
        if not vector_text_by_word:
            raise FieldshotError(f"{path} has no vectors of lower-case words")
        vectors = normalize_rows(np.loadtxt(vector_text_by_word.values(), np.float32, ndmin=2))
    except (ValueError, EOFError, gzip.BadGzipFile) as error:
        raise FieldshotError(f"{path} is not a text file of word vectors ({error})") from error
    if vectors.shape[1] > WORD_VECTOR_DIM:
        principal_axes = np.linalg.eigh(vectors.T @ vectors)[1][:, -WORD_VECTOR_DIM:]
        vectors = vectors @ principal_axes
    vectors = np.pad(vectors, ((0, 0), (0, WORD_VECTOR_DIM - vectors.shape[1])))
    max_magnitudes = np.maximum(np.abs(vectors).max(axis=1, keepdims=True), EPSILON)
    return list(vector_text_by_word), np.rint(127 * vectors / max_magnitudes).astype(np.int8)


def _read_wordnet(source: PathLike) -> tuple[dict[str, str], dict[str, str], dict[str, str]]:
    """Return the synsets of each lemma, and the first lemma and the hypernyms of each synset.

    The two noun files are parsed here, because nltk's reader cannot open Debian's copy.
    """
    senses, lemmas, parents = {}, {}, {}
    try:
        for lemma, _, synset_count, *fields in _read_wordnet_rows(source, "index.noun"):
            senses[lemma] = " ".join(f"n{offset}" for offset in fields[-int(synset_count) :])
        for offset, _, _, _, lemma, *fields in _read_wordnet_rows(source, "data.noun"):
            lemmas[f"n{offset}"] = lemma.lower()
            parents[f"n{offset}"] = " ".join(
                f"n{fields[index + 1]}"
                for index, field in enumerate(fields)
                if field in _HYPERNYM_POINTERS
            )
    except (ValueError, IndexError) as error:
        raise FieldshotError(f"the WordNet in {source} is damaged ({error})") from error
    return senses, lemmas, parents


def _read_wordnet_rows(source: PathLike, file_name: str) -> list[list[str]]:
    if str(source) == "nltk":
        content = _read_nltk_file(file_name)
    elif path := next(Path(source).rglob(file_name), None):
        content = path.read_bytes()
    else:
        raise FieldshotError(f"{source} is not a WordNet directory: it has no {file_name}")
    # The licence's lines are indented, and a synset's definition follows "|".
    lines = content.decode().splitlines()
    return [line.partition("|")[0].split() for line in lines if line[:1].strip()]


def _read_nltk_file(file_name: str) -> bytes:
    """Return a file of nltk's WordNet corpus, downloading the corpus if it is missing."""
    with require_extra("train"):
        import nltk

    for may_download in (True, False):
        for corpus in ("corpora/wordnet", "corpora/wordnet.zip/wordnet"):
            with (
                contextlib.suppress(LookupError),
                nltk.data.find(f"{corpus}/{file_name}").open() as stream,
            ):
                return bytes(stream.read())
        if may_download:
            nltk.download("wordnet", quiet=True)
    raise FieldshotError("nltk cannot download WordNet; pass its directory as --wordnet instead")
