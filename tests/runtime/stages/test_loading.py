"""Each file is opened, read, hashed and decoded once, through every interface."""

import builtins
import hashlib
import io
import os
from collections import Counter
from itertools import product

import pytest

import fieldshot
from fieldshot.calib.synthetic_images import draw_bird
from fieldshot.runtime.media.frame import LoadedFrame


@pytest.fixture
def photo_paths(tmp_path):
    """Close-ups that no cache has seen, for which both encoders need the same JPEG scale."""
    (tmp_path / "photos").mkdir()
    paths = [tmp_path / "photos" / name for name in ("a.jpg", "b.jpg", "c.png")]
    for path, side in zip(paths, (256, 800, 500), strict=True):
        draw_bird("Pink Wader", 9).resize((side, side)).save(path)
        with path.open("ab") as stream:
            stream.write(os.fsencode(path))
    return list(map(str, paths))


@pytest.fixture
def operations(photo_paths, monkeypatch):
    """A list that receives (operation, path) for each open, read, hash and decode of a photo."""
    log = []
    paths_by_content = {}
    for path in photo_paths:
        with open(path, "rb") as stream:
            paths_by_content[stream.read()] = path
    open_file, create_hasher, keep_image = open, hashlib.sha256, LoadedFrame._keep_image

    class LoggingReader(io.BufferedReader):
        def read(self, *arguments):
            log.append(("read", self.name))
            return super().read(*arguments)

    def log_open(file, *arguments, **options):
        if str(file) not in photo_paths:
            return open_file(file, *arguments, **options)
        log.append(("open", str(file)))
        return LoggingReader(io.FileIO(str(file)))

    class LoggingHasher:
        """Logs each digest of a whole photo, whether it was fed at once or in blocks."""

        def __init__(self, data=b"", **options):
            self.data = bytes(data)

        def update(self, data):
            self.data += data

        def digest(self):
            if self.data in paths_by_content:
                log.append(("hash", paths_by_content[self.data]))
            return create_hasher(self.data).digest()

        def hexdigest(self):
            return self.digest().hex()

    def log_decode(frame, *arguments):
        if frame.media.path in photo_paths:
            log.append(("decode", frame.media.path))
        keep_image(frame, *arguments)

    monkeypatch.setattr(builtins, "open", log_open)
    monkeypatch.setattr(io, "open", log_open)
    monkeypatch.setattr(hashlib, "sha256", LoggingHasher)
    monkeypatch.setattr(LoadedFrame, "_keep_image", log_decode)
    return log


@pytest.mark.parametrize("is_refined", [False, True], ids=["confident", "refined"])
@pytest.mark.parametrize("interface", ["classify", "out", "project"])
def test_each_file_is_opened_read_hashed_and_decoded_once(
    classifier, support, photo_paths, embedding_counts, tmp_path, request, interface, is_refined
):
    if is_refined:
        request.getfixturevalue("forced_refinement")
    operations = request.getfixturevalue("operations")
    expected = Counter(product(["open", "read", "hash", "decode"], photo_paths))
    if interface == "classify":
        list(classifier.classify(photo_paths, gps=True))
    elif interface == "out":
        classifier.write(tmp_path / "photos", tmp_path / "rows.csv")
    else:
        # A project first runs the scene classifier on a sample of fixed size.
        monkeypatch = request.getfixturevalue("monkeypatch")
        monkeypatch.setattr("fieldshot.project.update._SCENE_SAMPLE_SIZE", 1)
        expected.update(product(["open", "read", "decode"], photo_paths[:1]))
        fieldshot.Project(tmp_path / "season.db").classify(tmp_path / "photos", support=support)
    if is_refined:
        assert embedding_counts["refinement"] >= len(photo_paths)
    assert Counter(operations) == expected
