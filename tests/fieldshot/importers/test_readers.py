"""Each format's reader, on small files that follow its documentation."""

import json
import struct

import pytest
from PIL import Image

from fieldshot.importers.annotations import MACHINE_REASON, UNLABELLED_REASON, clean_annotations
from fieldshot.importers.keywords import read_keywords
from fieldshot.importers.sources import LabelSource, read_annotations
from fieldshot.runtime.base.errors import FieldshotError

TIMELAPSE_TABLE = """\
RootFolder,File,RelativePath,DateTime,DeleteFlag,Empty,Species,Count,Sex
2025,1.JPG,north\\May,2025-05-01 06:00:00,false,false,elk,2,female
2025,1.JPG,north\\May,2025-05-01 06:00:00,false,false,Elk,1,male
2025,2.JPG,north\\May,2025-05-01 07:00:00,false,true,,0,
2025,3.JPG,north\\May,2025-05-01 08:00:00,false,false,,0,
2025,4.JPG,,2025-05-01 09:00:00,false,false,"wolf,Human",2,
2025,5.JPG,south,2025-05-01 10:00:00,false,false,"Deer, Mule",0,
2025,6.JPG,south,2025-05-01 11:00:00,false,false,Unknown,1,
2025,7.JPG,south,2025-05-01 12:00:00,false,true,elk,1,
"""
OBSERVATION_HEADER = (
    "observationID,deploymentID,mediaID,eventStart,eventEnd,observationLevel,observationType,"
    "scientificName,count,bboxX,bboxY,bboxWidth,bboxHeight,classificationMethod,classifiedBy\n"
)


def summarize_source(source):
    """Return each path's (outcome, count) pairs, and the skipped records by reason."""
    labels = {
        annotation.path: [(subject.outcome, subject.count) for subject in annotation.subjects]
        for annotation in clean_annotations(source)
    }
    return labels, dict(source.skipped.counts)


def read_content(tmp_path, content, name="labels.csv", **options):
    (tmp_path / name).write_text(content, encoding="utf-8")
    return read_annotations(LabelSource(tmp_path / name, **options))


def write_package(directory, observations):
    """Write a package whose files m0 to m5 are a minute apart from 08:00 at UTC+02:00."""
    media = "".join(f"m{n},d1,2025-05-01T08:0{n}:00+02:00,media/{n}.JPG\n" for n in range(6))
    (directory / "media.csv").write_text(f"mediaID,deploymentID,timestamp,filePath\n{media}")
    (directory / "observations.csv").write_text(OBSERVATION_HEADER + observations)
    return LabelSource(directory)


def format_xmp(flat=(), hierarchical=()):
    def format_bag(keywords):
        return f"<rdf:Bag>{''.join(f'<rdf:li>{text}</rdf:li>' for text in keywords)}</rdf:Bag>"

    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF '
        'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description '
        'xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:lr="http://ns.adobe.com/lightroom/1.0/">'
        f"<dc:subject>{format_bag(flat)}</dc:subject>"
        f"<lr:hierarchicalSubject>{format_bag(hierarchical)}</lr:hierarchicalSubject>"
        "</rdf:Description></rdf:RDF></x:xmpmeta>"
    ).encode()


@pytest.mark.parametrize("prefix", ["", "\ufeffSurvey of 2025\n\n"])
def test_timelapse_table(tmp_path, prefix):
    labels, skipped = summarize_source(read_content(tmp_path, prefix + TIMELAPSE_TABLE))
    assert labels == {
        "north/May/1.JPG": [("elk", 3)],
        "north/May/2.JPG": [("(no animal)", None)],
        "4.JPG": [("wolf", None), ("(person)", None)],
        "south/5.JPG": [("Deer, Mule", None)],
    }
    assert skipped == {
        UNLABELLED_REASON: 1,
        "the animal is unidentified": 1,
        "labelled as both empty and not empty": 1,
    }


@pytest.mark.parametrize(
    ("columns", "cells", "species_columns", "expected"),
    [
        ("Species1;Count1;Species2;Count2", "elk;2;wolf;3", (), [("elk", 2), ("wolf", 3)]),
        ("Elk;Wolf;Mule Deer;Temperature", "2;0;1;14", (), [("elk", 2), ("mule deer", 1)]),
        ("animal;person;Species", "true;true;elk", (), [("elk", None), ("(person)", None)]),
        ("Species;Count", "red\xa0fox;2.0", (), [("red fox", 2)]),
        ("Art;Count", "Reh;4", ["Art"], [("Reh", 4)]),
        ("WTD;Temperature", "2;14", ["WTD"], [("WTD", 2)]),
        ("Species;Count", "007;11-50", (), [("007", None)]),
    ],
)
def test_timelapse_templates(tmp_path, columns, cells, species_columns, expected):
    content = f"File;Relative Path;{columns}\n1.JPG;a;{cells}\n"
    source = read_content(tmp_path, content, species_columns=species_columns)
    assert summarize_source(source) == ({"a/1.JPG": expected}, {})


def test_camtrapr_record_table(tmp_path):
    content = (
        '"","Station","Species","DateTimeOriginal","Directory","FileName","metadata_Count"\n'
        '"1","A","PBE",2009-04-21 00:40:00,"C:/trap/A/PBE","A(1).JPG",NA\n'
        '"2","B","VTA",2009-04-22 20:19:00,"C:/trap/B","B(1).JPG",2\n'
        '"2","B","VTA",2009-04-22 20:19:00,"C:/trap/B","B(1).JPG",2\n'
    )
    assert summarize_source(read_content(tmp_path, content)) == (
        {"C:/trap/A/PBE/A(1).JPG": [("PBE", None)], "C:/trap/B/B(1).JPG": [("VTA", 2)]},
        {"the row repeats an earlier one": 1},
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("File,RelativePath,Art\n1.JPG,a,Reh\n", "--species-column. Its columns are .*art"),
        ("File,RelativePath,Species,Count\n1.JPG,a,elk,1.5\n", "line 2, has the count '1.5'"),
        ("path,species,count\n1.JPG,elk,1\n", "does not say which rows a person verified"),
        ("Station,Species,DateTimeOriginal\nA,elk,2025-05-01\n", "Directory and FileName"),
        ('{"images": [], "annotations": []}', "'categories' is missing"),
        ('{"images": [', "is not valid JSON"),
    ],
)
def test_invalid_source_names_the_cause(tmp_path, content, message):
    with pytest.raises(FieldshotError, match=message):
        read_content(tmp_path, content)


def test_camtrap_dp_takes_only_human_observations(tmp_path):
    times = "2025-05-01T06:00:00Z,2025-05-01T06:00:00Z"
    source = read_annotations(
        write_package(
            tmp_path,
            f"o1,d1,m0,{times},media,animal,Sus scrofa,2,0.1,0.2,0.3,0.4,human,A\n"
            f"o2,d1,m0,{times},media,human,Homo sapiens,1,,,,,human,A\n"
            f"o3,d1,m1,{times},media,animal,Sus scrofa,1,,,,,machine,a model\n"
            f"o4,d1,m2,{times},media,blank,,,,,,,human,A\n"
            f"o5,d1,m3,{times},media,animal,Sus scrofa,2,,,,,human,A\n"
            f"o6,d1,m3,{times},media,animal,Sus scrofa,2,,,,,human,B\n"
            f"o7,d1,m4,{times},media,unclassified,,,,,,,,\n",
        )
    )
    assert summarize_source(source) == (
        {
            "media/0.JPG": [("Sus scrofa", 2), ("(person)", 1)],
            "media/2.JPG": [("(no animal)", None)],
            "media/3.JPG": [("Sus scrofa", 2)],
        },
        {MACHINE_REASON: 1, "unclassified": 1},
    )
    assert source.annotations[0].subjects[0].box == (0.1, 0.2, 0.3, 0.4)


def test_camtrap_dp_event_covers_the_media_in_its_time(tmp_path):
    span = "2025-05-01T06:01:00Z,2025-05-01T06:03:00Z"
    source = read_annotations(
        write_package(
            tmp_path,
            f"o1,d1,,{span},event,animal,Sus scrofa,2,,,,,human,A\n"
            f"o2,d1,,{span},event,animal,Sus scrofa,3,,,,,human,A\n"
            f"o3,d1,m3,{span},media,blank,,,,,,,human,A\n",
        )
    )
    assert summarize_source(source)[0] == {
        "media/1.JPG": [("Sus scrofa", 5)],
        "media/2.JPG": [("Sus scrofa", 5)],
        "media/3.JPG": [("(no animal)", None)],
    }
    assert [bool(item.event_id) for item in source.annotations] == [False, True, True]


def test_coco_camera_traps(tmp_path):
    images = [{"id": n, "file_name": f"{n}.jpg", "width": 200, "height": 100} for n in range(6)]
    images[3]["seq_id"] = images[4]["seq_id"] = "s"
    document = {
        "images": images,
        "categories": [{"id": n, "name": name} for n, name in enumerate(["empty", "elk", "car"])],
        "annotations": [
            {"image_id": 0, "category_id": 1, "count": 3},
            {"image_id": 0, "category_id": 1, "bbox": [20, 10, 100, 50]},
            {"image_id": 0, "category_id": 2},
            {"image_id": 1, "category_id": 0, "sequence_level_annotation": True},
            {"image_id": 2, "category_id": 1, "score": 0.9},
            {"image_id": 3, "category_id": 1, "sequence_level_annotation": True, "count": "11-50"},
            {"image_id": 4, "category_id": 1, "sequence_level_annotation": True},
        ],
    }
    source = read_content(tmp_path, json.dumps(document), "coco.json")
    assert summarize_source(source) == (
        {
            "0.jpg": [("elk", 1), ("elk", 2), ("(vehicle)", None)],
            "1.jpg": [("(no animal)", None)],
            "3.jpg": [("elk", None)],
            "4.jpg": [("elk", None)],
        },
        {MACHINE_REASON: 1, UNLABELLED_REASON: 1},
    )
    annotations = clean_annotations(source)
    assert annotations[0].subjects[0].box == (0.1, 0.1, 0.5, 0.5)
    assert [annotation.event_id for annotation in annotations] == [None, None, "s", "s"]


@pytest.mark.parametrize(
    ("flat", "hierarchical", "root", "expected"),
    [
        ([], ["Species|Cats", "Species|Cats|PBE", "Count|2"], "Species", [("PBE", 2)]),
        (["elk"], ["Fauna|Tiere|Reh", "Species|elk"], "fauna", [("Reh", None)]),
        (["Species|Reh", "Species:Fuchs"], [], "Species", [("Reh", None), ("Fuchs", None)]),
        (["bird", "Mallard", "Anas platyrhynchos", "oak"], [], "Species", [("Mallard", None)]),
        (["Turkey", "Red Fox"], ["Places|Turkey"], "Species", [("Red Fox", None)]),
        (["sunset"], [], "Species", None),
        (["elk"], ["fieldshot|Species|elk", "fieldshot|Status|unverified"], "Species", None),
        ([], ["fieldshot|Species|elk", "fieldshot|Status|verified"], "Species", [("elk", None)]),
    ],
)
def test_embedded_keywords(tmp_path, flat, hierarchical, root, expected):
    path = str(tmp_path / "1.jpg")
    Image.new("RGB", (8, 8)).save(path, xmp=format_xmp(flat, hierarchical))
    assert summarize_source(read_keywords([path], root))[0].get(path) == expected


def test_sidecar_precedes_iptc_keywords(tmp_path):
    path = tmp_path / "1.jpg"
    Image.new("RGB", (8, 8)).save(path)
    record = b"\x1c\x02\x19\x00\x07Red Fox"
    segment = b"Photoshop 3.0\x008BIM\x04\x04\0\0" + struct.pack(">I", len(record)) + record
    content = path.read_bytes()
    marker = b"\xff\xed" + struct.pack(">H", len(segment) + 2)
    path.write_bytes(content[:2] + marker + segment + content[2:])

    def read_labels():
        labels, skipped = summarize_source(read_keywords([str(path)], "Species"))
        return labels.get(str(path), skipped)

    assert read_labels() == [("Red Fox", None)]
    path.with_suffix(".xmp").write_bytes(format_xmp(hierarchical=["Species|Coyote"]))
    assert read_labels() == [("Coyote", None)]
    path.with_suffix(".xmp").write_bytes(b"<x:xmpmeta")
    assert read_labels() == {"the keywords cannot be read": 1}
