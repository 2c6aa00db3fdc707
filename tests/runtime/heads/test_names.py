"""Matching of class names to words and senses, and the sources of both."""

import gzip
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from fieldshot.export.word_sources import read_vocabulary
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.heads.names.matching import match_names, split_name
from fieldshot.runtime.heads.names.overrides import read_name_overrides
from fieldshot.runtime.heads.names.semantics import build_class_semantics
from fieldshot.runtime.models.vocabulary import Vocabulary


@pytest.fixture(scope="module")
def vocabulary(glove, wordnet):
    return Vocabulary.from_bytes(read_vocabulary(glove, wordnet).to_bytes())


def match_sense_names(vocabulary, *labels, **meanings):
    matches = match_names(vocabulary, labels, meanings)
    return [match.sense and vocabulary.format_sense_name(match.sense) for match in matches]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("001.Black_footed_Albatross", "black footed albatross"),
        ("SANDHILL CRANE", "sandhill crane"),
        ("Rüppell\u2019s-Vulture (2)", "ruppell vulture"),
        ("sandhillCrane", "sandhill crane"),
        ("17", ""),
    ],
)
def test_split_name_normalizes_words(name, words):
    assert split_name(name) == words.split()


def test_match_names_accepts_free_form_names(vocabulary):
    names = [
        "001.Black_footed_Albatross",
        "SANDHILL CRANE",
        "n01532829",
        "Cardinals",
        "Zzyzx",
        "17",
    ]
    expected = ["black-footed_albatross.n.01", "crane.n.05", "house_finch.n.01", "cardinal.n.04"]
    assert match_sense_names(vocabulary, *names) == [*expected, None, None]


def test_match_names_disambiguates_by_other_labels_unless_overridden(vocabulary):
    assert match_sense_names(vocabulary, "crane", "17")[0] == "crane.n.05"
    assert match_sense_names(vocabulary, "crane", "bulldozer", "forklift")[0] == "crane.n.04"
    assert match_sense_names(vocabulary, "peacock", "owl", "heron")[0] == "peacock.n.02"
    assert (
        match_sense_names(vocabulary, "peacock", "viceroy", "sulphur butterfly")[0]
        == "peacock.n.01"
    )
    assert match_sense_names(vocabulary, "Crimson Patch", "monarch", "viceroy")[0] is None
    overridden = match_sense_names(
        vocabulary, "crane", "owl", "jay", "x", crane="crane.n.04", jay="-", x="stork"
    )
    assert overridden == ["crane.n.04", "owl.n.01", None, "stork.n.01"]
    with pytest.raises(FieldshotError, match="not in WordNet"):
        match_sense_names(vocabulary, "crane", crane="crane.n.99")


def test_semantics_has_unit_vectors_and_path_similarities(vocabulary):
    semantics = build_class_semantics(vocabulary, ["crane", "Sandhill crane", "stork", "17"], {})
    assert np.linalg.norm(semantics.word_vectors, axis=1) == pytest.approx([1, 1, 1, 0], abs=1e-5)
    assert semantics.word_vectors[0] @ semantics.word_vectors[1] == pytest.approx(0.7, abs=0.12)
    assert semantics.compute_path_similarity(np.arange(4))[0] == pytest.approx([1, 1, 1 / 3, 0.1])


def test_read_vocabulary_accepts_gensim_glove_format(glove, tmp_path, monkeypatch):
    (tmp_path / "copy.gz").write_bytes(gzip.compress(b"10 100\n" + glove.read_bytes()))
    monkeypatch.setitem(sys.modules, "gensim", None)
    with pytest.raises(FieldshotError, match=r"download https://\S+/glove-wiki-gigaword-100\.gz"):
        read_vocabulary("glove-wiki-gigaword-100", None)
    fake_downloader = SimpleNamespace(load=lambda name, return_path: tmp_path / "copy.gz")
    monkeypatch.setitem(sys.modules, "gensim", SimpleNamespace(downloader=fake_downloader))
    monkeypatch.setitem(sys.modules, "gensim.downloader", fake_downloader)
    vocabulary = read_vocabulary("glove-wiki-gigaword-100", None)
    assert vocabulary.to_bytes() == read_vocabulary(glove, None).to_bytes()
    (tmp_path / "notes.txt").write_text("these are not vectors\n")
    with pytest.raises(FieldshotError, match="not a text file of word vectors"):
        read_vocabulary(tmp_path / "notes.txt", None)


def test_read_vocabulary_finds_wordnet_in_nltk_data(wordnet, tmp_path, monkeypatch):
    (tmp_path / "corpora" / "wordnet").mkdir(parents=True)
    for name in ("index.noun", "data.noun"):
        shutil.copy(wordnet / name, tmp_path / "corpora" / "wordnet")
    shutil.make_archive(tmp_path / "corpora" / "wordnet", "zip", tmp_path / "corpora", "wordnet")
    shutil.rmtree(tmp_path / "corpora" / "wordnet")
    monkeypatch.setattr("nltk.data.path", [str(tmp_path)])
    monkeypatch.setattr("nltk.download", lambda *_, **__: pytest.fail("nltk.download was called"))
    assert read_vocabulary(None, "nltk").resolve_sense("crane.n.05") == "n02012849"


@pytest.mark.parametrize(
    "text",
    [
        'class,meaning\n"Grue, cendrée",crane\n007,stork\n',
        "\ufeffBirds;;\r\n\r\nMeaning; Class ;notes\r\ncrane;GRUE,  CENDRÉE\r\n;;\r\nstork;7\r\n",
        "class\tmeaning\nGrue, cendrée\tcrane\n007\tstork\nowl\n",
    ],
)
def test_read_name_overrides_accepts_spreadsheet_dialects(tmp_path, text):
    (tmp_path / "names.csv").write_bytes(text.encode())
    meanings = read_name_overrides(tmp_path / "names.csv", ["Grue, cendrée", "007", "owl"])
    assert meanings == {"Grue, cendrée": "crane", "007": "stork"}


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [(b"a,crane\n", "header"), (b"class,meaning\na,x\nA,y", "two meanings"), (b"\xe9", "UTF-8")],
)
def test_read_name_overrides_rejects_invalid_files(tmp_path, content, expected_message):
    (tmp_path / "names.csv").write_bytes(content)
    with pytest.raises(FieldshotError, match=expected_message):
        read_name_overrides(tmp_path / "names.csv", ["a"])
