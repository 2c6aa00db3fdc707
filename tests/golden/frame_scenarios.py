"""Golden scenarios on camera-trap frames and clips."""

import json
from dataclasses import replace
from pathlib import Path

import fieldshot
from tests.golden import inputs
from tests.golden.inputs import NIGHT_SPECIES, copy_classes, copy_files, list_burst
from tests.golden.photo_scenarios import EASY_DATASET, copy_easy_support
from tests.golden.rows import RUN_OPTIONS, Sections, create_classifier

THREE_MEGAPIXELS = (2048, 1536)
# The Missouri sequence that each species' support frames come from.
SUPPORT_SEQUENCES = {"agouti": "SEQ75583", "ocelot": "SEQ75294", "wild_boar": "SEQ76323"}


def copy_missouri_support() -> str:
    """Copy three frames of each species in `SUPPORT_SEQUENCES`, and return their directory."""
    for label, sequence_id in SUPPORT_SEQUENCES.items():
        copy_files(list_burst(sequence_id)[:3], f"missouri/{label}")
    return "missouri"


def run_frames() -> Sections:
    """Classify night frames and blanks at their own size, with each detection option."""
    support = copy_classes("traps/caltech", NIGHT_SPECIES, range(3), "night")
    queries = copy_classes("traps/caltech", [*NIGHT_SPECIES, "rabbit"], range(20, 22), "query")
    copy_files(inputs.list_files("traps/missouri/blank")[::40], f"{queries}/blank")
    classifier = create_classifier(support)
    yield "default", classifier.classify(queries)
    yield "joint", classifier.classify(queries, joint=True)
    yield "min_detection 0.05", classifier.classify(f"{queries}/blank", min_detection=0.05)
    yield "find never", classifier.classify(f"{queries}/deer", find="never")
    yield "review", [classifier.review()]
    negatives = copy_classes("traps/caltech", ["rabbit"], range(3), "other")
    single_class = copy_classes("traps/caltech", ["raccoon"], range(3), "single")
    subset = [f"{queries}/{label}" for label in ("coyote", "rabbit", "raccoon")]
    yield "one class, other", create_classifier(single_class, other=negatives).classify(subset)


def run_large_frames() -> Sections:
    """Classify frames as cameras write them, and small frames enlarged to 3 MP."""
    camera_files = [
        "cards/times/reconyx-hc500.jpg",
        "formats/trailcam/20210531082538-RCNX0031.JPG",
        "formats/trailcam/african_elephants.jpg",
        "formats/trailcam/blank.jpg",
        "formats/trailcam/ocelot.jpg",
    ]
    queries = copy_files(camera_files, "query")
    for source in (list_burst("SEQ75520")[0], list_burst("SEQ75709")[0]):
        inputs.write_resized(source, THREE_MEGAPIXELS, f"{queries}/{source.name}", quality=90)
    yield "default", create_classifier(copy_missouri_support()).classify(queries)


def run_groups_and_people() -> Sections:
    """Count and name several animals in a frame, and recognize people."""
    classifier = create_classifier(copy_missouri_support())
    groups = copy_files(inputs.GROUP_FRAMES, "groups")
    yield "main animal", classifier.classify(groups)
    yield "each_animal", classifier.classify(groups, each_animal=True)
    people = copy_files(["formats/misc/hopper.jpg"], "people")
    inputs.write_person_frame(f"{people}/frame.jpg")
    yield "people", classifier.classify(people)
    yield "people, find always", classifier.classify(people, find="always")


def run_megadetector() -> Sections:
    """Classify 3 MP frames with the detector's boxes, and with those of a MegaDetector file."""
    queries = copy_files(inputs.list_files("cards/megadetector"), "query")
    detections = Path(queries, "v5-output.json")
    classifier = create_classifier(copy_missouri_support())
    yield "own detector", classifier.classify(queries)
    yield "detections", classifier.classify(queries, detections=detections)

    # The real file has no person, vehicle, failure or missing entry.
    document = json.loads(detections.read_text())
    entries = [entry for entry in document["images"] if Path(queries, entry["file"]).exists()]
    box = {"conf": 0.99, "bbox": [0.1, 0.2, 0.3, 0.4]}
    entries[1]["detections"] = [{"category": "2", **box}]
    entries[2]["detections"] = [{"category": "3", **box}]
    entries[3]["detections"].append({"category": "2", **box})
    entries[4].update(detections=None, failure="image access failure")
    detections.write_text(json.dumps({**document, "images": entries[:-1]}))
    yield "edited detections", classifier.classify(queries, detections=detections)

    animal_frames = sorted(Path(queries).glob("[esw]*.[jJ]*"))[:4]
    for index, path in enumerate(animal_frames):
        copy_files([path.resolve()], f"cropped/class-{index % 2}")
    for path in Path("cropped").glob("*/*"):
        (entry,) = (entry for entry in entries if entry["file"] == path.name)
        entry["file"] = path.as_posix()
    Path("support.json").write_text(json.dumps({**document, "images": entries}))
    classifier = create_classifier("cropped", support_detections="support.json")
    yield "support_detections", classifier.classify("missouri/ocelot")


def run_mixed_framing() -> Sections:
    """Classify frames with close-up support photos, the reverse, and with a support set of both."""
    frames = copy_files([*list_burst("SEQ75520")[4:8], *list_burst("SEQ76189")[:2]], "frames")
    close_ups = copy_classes(EASY_DATASET, inputs.EASY_SPECIES, range(10, 11), "close-ups")
    easy_support = copy_easy_support()
    missouri_support = copy_missouri_support()
    yield "frames by close-ups", create_classifier(easy_support).classify(frames)
    yield "close-ups by frames", create_classifier(missouri_support).classify(close_ups)
    fieldshot.enroll(missouri_support, "mixed.fieldshot", add=easy_support, **RUN_OPTIONS)
    yield "both by both", create_classifier("mixed.fieldshot").classify([frames, close_ups])


def run_clips() -> Sections:
    """Classify a clip whose species changes, with and without smoothing, and cameras' clips."""
    classifier = create_classifier(copy_missouri_support())
    frame_paths = [*list_burst("SEQ75520")[3:8], *list_burst("SEQ76189")[:3]]
    clip = inputs.write_clip(frame_paths, 2, "clip.mkv")
    yield "smoothed", classifier.classify(clip)
    yield "unsmoothed", classifier.classify(clip, smooth=0, fps=1)
    camera_clips = ["cards/video/04250002.MP4", "cards/video/bad-first-frames.AVI"]
    yield "cameras", classifier.classify(copy_files(camera_clips, "clips"), video=True, fps=0.1)


def run_watch() -> Sections:
    """Watch clips of one repeated frame, since the frames that `watch` drops depend on timing."""
    classifier = create_classifier(copy_missouri_support())
    cases = {
        "animal": (list_burst("SEQ76189")[0], None),
        "region": (list_burst("SEQ75520")[0], "0.5,0.5,0.5,0.5"),
        "blank": (list_burst("SEQ75520")[9], None),
    }
    for section, (frame_path, region) in cases.items():
        clip = inputs.write_clip([frame_path] * 3, 10, f"{section}.mkv")
        first, *_ = classifier.watch(clip, region=region)
        yield section, [replace(first, time=None, frame=None, seconds=None)]
