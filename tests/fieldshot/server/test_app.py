"""Tests of the review app's routes, over HTTP."""

import io
import json
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from PIL import Image

from tests.fieldshot.server.polling import wait_until
from tests.helpers import run_failing_cli
from tests.sample_media import write_clip, write_photo


def send_request(server, path, body=None, **headers):
    """Send a GET request, or a POST with the JSON `body`, and return the status and the bytes.

    A relative `path` is a route of the open project.
    """
    with closing(HTTPConnection("127.0.0.1", server.port)) as connection:
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        content = None if body is None else json.dumps(body)
        method = "GET" if body is None else "POST"
        if path.startswith(("api/", "images/", "examples/")):
            project = json.loads(send_request(server, "/api/project")[1])
            path = f"/projects/{project['id']}/{path}"
        connection.request(method, path, content, {"Content-Type": "application/json", **headers})
        response = connection.getresponse()
        return response.status, response.read()


def build_action(action_id, row, **row_fields):
    """Return the request that names the unverified `row` Heron."""
    row_label = {"id": row.id, "revision": "unverified", "label": "Heron"} | row_fields
    return {"id": action_id, "description": "", "labels": [row_label], "typed_names": ["Heron"]}


def test_app_rejects_cross_origin_requests_and_invalid_input(project, server):
    server.start(project.path)
    valid_body = build_action("first", next(project.rows()))
    for headers in (
        {"Host": f"other.example:{server.port}"},
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec_Fetch_Site": "same-site"},
    ):
        assert send_request(server, "images/1", **headers)[0] == 403
        assert send_request(server, "api/actions", valid_body, **headers)[0] == 403
    assert not any(row.verified for row in project.rows())
    assert send_request(server, "api/actions", valid_body, Origin=server.url[:-1])[0] == 200

    for path in ("images/1", "images/1?crop=true&box=0&box=0&box=0.5&box=0.5"):
        image = Image.open(io.BytesIO(send_request(server, path)[1]))
        assert [name for name, _ in image.applist] == ["APP0"]
    write_photo(Path(next(project.rows()).path), "Yellow Duckling")
    for path in ("images/1", "images/99", "examples/99", "/season.db", "/../app.py"):
        assert send_request(server, path)[0] == 404

    for path in ("api/results/pdf", "api/activity?interval=-1", f"images/{10**30}"):
        assert send_request(server, path)[0] in (400, 422)
    for invalid_fields in (
        {"label": " "},
        {"label": "x" * 999},
        {"id": "m0"},
        {"box": [1, 1, 1, 1]},
    ):
        body = build_action("second", list(project.rows())[1], **invalid_fields)
        assert send_request(server, "api/actions", body)[0] == 400
    assert "another process" in run_failing_cli("review", project.path, "--no-browser")
    assert "cannot listen" in run_failing_cli(
        "review", "season", "--project", "b.db", "--port", server.port
    )
    assert "does not exist" in run_failing_cli("review", "absent", "--no-browser")


def test_state_includes_rows_added_by_another_process(project, server, classifier):
    def get_state():
        return json.loads(send_request(server, "api/state")[1])

    def get_wader_count():
        species = get_state()["species"]
        return next(entry["file_count"] for entry in species if entry["name"] == "Pink Wader")

    server.start(project.path)
    wait_until(lambda: get_state()["is_up_to_date"], timeout_seconds=60)
    initial_count = get_wader_count()
    list(classifier.visits(write_clip(Path("a.mp4"), ["Pink Wader"] * 3), project=project.path))
    wait_until(lambda: get_wader_count() == initial_count + 1, timeout_seconds=10)


def test_actions_are_idempotent_and_ordered(project, server):
    server.start(project.path)
    first_row, second_row, *_ = project.rows()

    def post(path, body=None):
        status, _ = send_request(server, f"api/actions{path}", body or {})
        return status, sum(row.verified for row in project.rows())

    assert [post("", build_action("a", first_row)) for _ in range(2)] == [(200, 1)] * 2
    assert post("", build_action("stale", first_row)) == (409, 1)
    assert post("/stale/undo") == (409, 1)
    assert post("", build_action("b", second_row)) == (200, 2)
    assert post("/a/undo") == (409, 2)
    assert [post("/b/undo") for _ in range(2)] == [(200, 1)] * 2
    assert post("/a/undo") == (200, 0)
    assert post("/b/redo") == (409, 0)
    assert [post("/a/redo") for _ in range(2)] == [(200, 1)] * 2
    assert post("", build_action("c", second_row)) == (200, 2)
    assert post("/b/redo") == (409, 2)


def test_review_refuses_default_project_of_other_directory_and_non_media_file(project):
    write_photo(Path("other/season/1.jpg"), "Pink Wader")
    message = run_failing_cli("review", "other/season", "--no-browser")
    assert "season.db has the photos of" in message and "--project season.db" in message
    Path("notes.json").write_text("{}")
    assert "is not a directory of photos" in run_failing_cli("review", "notes.json", "--no-browser")
    assert [path.name for path in Path().glob("*.db")] == ["season.db"]
    assert len(list(project.rows())) == 7


def test_review_without_arguments_opens_project_on_request_and_quits(project, server):
    server.start()
    assert send_request(server, "/api/project") == (200, b"null")
    Path("notes.json").write_text("{}")
    for path, expected_status in (("absent.db", 400), ("notes.json", 400), ("season.db", 200)):
        assert send_request(server, "/api/project/open", {"path": path})[0] == expected_status
    assert json.loads(send_request(server, "api/state")[1])["file_count"] == 7
    assert send_request(server, "/api/quit", {})[0] == 200
    server.process.communicate(timeout=120)
    assert server.process.returncode == 0 and Path("notes.json").read_text() == "{}"
