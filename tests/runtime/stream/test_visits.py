"""Tests of grouping per-frame predictions into visits."""

import pytest

from fieldshot.runtime.stream.inference import StreamResult
from fieldshot.runtime.stream.source import Capture
from fieldshot.runtime.stream.visits import VisitTracker
from fieldshot.runtime.types import Detection, Media, Prediction

BOX = 0.9, 0.8, 0.05, 0.1


def track_visits(script, cooldown_seconds=5):
    """Return (frame index, visit) for each emitted record. The index is None after the last frame.

    Each character of `script` is a frame of half a second: an uppercase letter is a confident
    label and a lowercase one an unconfident label, "?" an unknown animal, "s" a static false
    positive, "S" a confident label that matches the background, "." an empty frame, and "-" an
    outage of the source.
    """
    tracker, emitted = VisitTracker(cooldown_seconds), []
    for frame_index, symbol in enumerate(script):
        prediction = Prediction("", status="empty")
        if symbol in "?s":
            prediction = Prediction("", status="unknown", box=BOX)
        elif symbol.isalpha():
            confidence = 0.9 + frame_index / 1000 if symbol.isupper() else 0.5
            prediction = Prediction("", symbol.upper(), confidence, 1.0, status="named", box=BOX)
        predictions = [] if symbol == "-" else [prediction]
        capture = Capture(Media("camera", "2026-05-01T06:00:00", frame_index, frame_index / 2))
        result = StreamResult(capture, predictions, [symbol not in ".sS"] * len(predictions))
        emitted += [(frame_index, visit) for visit in tracker.update(result)]
    return emitted + [(None, visit) for visit in tracker.finish()]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("..AAA......AA..", "A"),
        ("..AAA............AA..", "AA"),
        ("??bAAA?bAAA??", "A"),
        ("AAAABAAAA", "A"),
        ("bbbbbbAAAA", "A"),
        ("AAAABBBAAA", "AB"),
        ("AAA.....bb", "AB"),
        ("..a...?............A", "AA"),
        ("..?............a..", ""),
        ("????", "?"),
        ("SSSS", "S"),
        ("ssssAAssssssssssss??ss", "A?"),
        ("?" * 30 + "aa", "?A"),
        ("AAA" + "-" * 100 + "AAA", "A"),
        ("AAA" + "-" * 700 + "AAA", "AA"),
    ],
)
def test_each_visit_is_announced_once_and_ends_once(script, expected):
    visits = sorted((visit for _, visit in track_visits(script)), key=lambda visit: visit.seconds)
    for is_over in (False, True):
        labels = [visit.label or "?" for visit in visits if visit.is_over == is_over]
        assert "".join(labels) == expected


def test_visit_is_announced_early_and_ends_with_best_frame():
    script = ".." + "A" * 40 + "aa" + "." * 20
    (announce_index, announcement), (end_index, visit) = track_visits(script)
    assert (announce_index, announcement.best_result.capture.media.frame) == (22, 22)
    assert (end_index, visit.best_result.capture.media.frame) == (54, 41)
    assert (visit.seconds, visit.duration, visit.frames) == (1, 20.5, 42)
    assert track_visits("AA......")[0][0] == 5


@pytest.mark.parametrize("confidence", [0.5, 0.95])
def test_species_in_one_frame_get_separate_visits_and_counts(confidence):
    labels = "deer", "boar", "boar"
    detections = tuple(
        Detection("animal", 0.9, (index / 4, 0, 0.1, 0.1), label, confidence)
        for index, label in enumerate(labels)
    )
    row = Prediction(
        "",
        "deer",
        confidence,
        1.0,
        status="named",
        count=3,
        counts={"deer": 1, "boar": 2},
        box=detections[0].box,
        detections=detections,
    )
    tracker = VisitTracker(5)
    for frame_index in range(3):
        capture = Capture(Media("camera", "2026-05-01T06:00:00", frame_index, frame_index / 2))
        assert not list(tracker.update(StreamResult(capture, [row], [True, True])))
    visits = [visit for visit in tracker.finish() if visit.is_over]
    assert [(visit.label, visit.count, visit.frames, visit.box) for visit in visits] == [
        ("deer", 1, 3, detections[0].box),
        ("boar", 2, 3, detections[1].box),
    ]
