"""Tests of the HTTP API of `fieldshot serve`."""

import json
import re
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote

import pytest
from PIL import Image

import fieldshot
from tests.helpers import build_cli_command, run_failing_cli
from tests.sample_media import write_photo, write_raw

TOKEN = "a-token-for-tests"


@contextmanager
def run_server(support, *options):
    """Run `fieldshot serve` on a free port, yield that port, and check that it exits cleanly."""
    command = build_cli_command("serve", "--support", support, "--port", 0, *options)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            matches = (re.search(r":(\d+)/", line) for line in process.stderr)
            yield int(next(filter(None, matches))[1])
        finally:
            process.send_signal(signal.SIGINT)
            stderr = process.communicate(timeout=60)[1]
    assert process.returncode == 0 and "Traceback" not in stderr, stderr


def send_request(port, path, body=None, **headers):
    """Send a GET request, or a POST with `body`, and return the status and the parsed JSON."""
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        return response.status, json.load(response)


def encode_form(**files):
    """Return the arguments of `send_request` that upload `files` as a multipart form."""
    header = '--b\r\nContent-Disposition: form-data; name="image"; filename="{}"\r\n\r\n'
    parts = (header.format(name).encode() + content + b"\r\n" for name, content in files.items())
    return {
        "body": b"".join(parts) + b"--b--\r\n",
        "Content_Type": "multipart/form-data; boundary=b",
    }


@pytest.fixture(scope="module")
def port(model, drawings):
    with run_server(drawings / "support", "--max-body", 1, "--max-queue", 8) as port:
        yield port


@pytest.fixture
def photo(tmp_path):
    return write_photo(tmp_path / "a.jpg", "Pink Wader", with_gps=True).read_bytes()


def test_concurrent_requests_match_classifier_predictions(port, classifier, query):
    photos = [path.read_bytes() for path in sorted(query.iterdir())]
    with ThreadPoolExecutor(8) as clients:
        responses = list(clients.map(partial(send_request, port, "/v1/classify"), photos))
    for (_, response), expected in zip(responses, classifier.classify(photos), strict=True):
        (row,) = response["rows"]
        assert row.keys() == expected.to_row().keys()
        assert row["label"] == expected.label
        assert row["known"] == pytest.approx(expected.known, abs=1e-4)


def test_classify_returns_row_per_file_and_validates_parameters(port, photo):
    status, response = send_request(
        port, "/v1/classify?top_k=1&gps=true", **encode_form(a=photo, b=b"damaged")
    )
    valid_row, damaged_row = response["rows"]
    assert (status, valid_row["path"], len(valid_row["top"]), valid_row["latitude"]) == (
        200,
        "a",
        1,
        -33.86,
    )
    assert damaged_row["status"] == "error"
    assert "latitude" not in send_request(port, "/v1/classify", photo)[1]["rows"][0]
    for parameter in ("top_k=0", "min_known=nan", "find=maybe", "url=x"):
        status, response = send_request(port, f"/v1/classify?{parameter}", photo)
        assert status == 422 and response["detail"].startswith(parameter.split("=")[0])


def test_classify_rejects_paths_and_cross_origin_requests(port, photo, tmp_path):
    path = str(tmp_path / "a.jpg")
    assert send_request(port, "/v1/classify", path)[0] == 422
    assert send_request(port, "/v1/classify", **encode_form(**{path: b""}))[0] == 422
    assert (
        send_request(port, "/v1/classify", json.dumps([path]), Content_Type="application/json")[0]
        == 400
    )
    assert send_request(port, "/v1/classify", b"x", Content_Type="multipart/form-data")[0] == 400
    for headers in ({"Origin": "http://other.example"}, {"Host": "other.example"}):
        assert send_request(port, "/v1/classify", photo, **headers)[0] == 403


def test_oversized_body_and_full_queue_are_rejected_before_upload(port, photo):
    assert send_request(port, "/v1/classify", b"", Content_Length="1000001")[0] == 413
    assert send_request(port, "/v1/classify", iter([bytes(600_000)] * 2))[0] == 413
    stalled_connections = []
    while send_request(port, "/v1/classify", b"")[0] != 503:
        stalled_connections.append(socket.create_connection(("127.0.0.1", port)))
        stalled_connections[-1].sendall(
            b"POST /v1/classify HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"
        )
        assert len(stalled_connections) < 1000
    assert send_request(port, "/v1/classify", b"", Content_Length="5000")[0] == 503
    assert send_request(port, "/v1/health")[1]["requests"] > 8
    for connection in stalled_connections:
        connection.close()
    assert any(send_request(port, "/v1/health")[1]["requests"] == 0 for _ in range(1000))
    assert send_request(port, "/v1/classify", photo)[0] == 200


@pytest.mark.parametrize("support_type", ["directory", "file"])
def test_added_examples_apply_immediately_and_persist(support, photo, tmp_path, support_type):
    (support / "Pink Wader").rename(tmp_path / "withheld")
    if support_type == "file":
        fieldshot.enroll(support, support := tmp_path / "s.fieldshot")
    raw = write_raw(tmp_path / "a.dng", "Pink Wader").read_bytes()
    with run_server(support) as port:
        for label in ("../up", "CON", ".hidden", " ", "(no animal)"):
            assert send_request(port, f"/v1/examples?label={quote(label)}", photo)[0] == 422
        assert (
            send_request(port, "/v1/examples?label=Stilt", **encode_form(a=photo, b=b"damaged"))[0]
            == 422
        )
        assert "Stilt" not in send_request(port, "/v1/classes")[1]["classes"]
        assert send_request(port, "/v1/examples?label=Stilt", photo)[1]["added"] == 1
        response = send_request(port, "/v1/examples?label=STILT", **encode_form(a=photo, b=raw))[1]
        assert (response["label"], response["added"], response["classes"]["Stilt"]) == (
            "Stilt",
            1,
            2,
        )
        assert send_request(port, "/v1/classify", photo)[1]["rows"][0]["label"] == "Stilt"
    assert next(fieldshot.Classifier(support).classify(photo)).label == "Stilt"


@pytest.mark.skipif(not (shutil.which("sh") and shutil.which("curl")), reason="needs sh and curl")
def test_documented_home_assistant_script_classifies_clean_snapshot(support, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    snapshot_path = tmp_path / "api/events/1.5-abc/snapshot-clean.webp"
    snapshot_path.parent.mkdir(parents=True)
    with Image.open(write_photo(tmp_path / "a.jpg", "Pink Wader")) as image:
        image.save(snapshot_path)
    token_path = tmp_path / "fieldshot-token"
    token_path.write_text(TOKEN + "\n")
    manual = (Path(__file__).parents[3] / "docs/reference/http.md").read_text()
    script = re.search(r"```sh\n(.*?)```", manual, re.S)[1].replace("/config", str(tmp_path))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with (
        run_server(support, "--token-file", token_path) as port,
        ThreadingHTTPServer(("127.0.0.1", 0), handler) as frigate,
    ):
        threading.Thread(target=frigate.serve_forever, args=[0.02], daemon=True).start()
        script = script.replace("frigate.local:5000", f"127.0.0.1:{frigate.server_port}")
        script = script.replace("nest.local:8348", f"127.0.0.1:{port}")
        assert all(url.startswith("127.0.0.1:") for url in script.split("://")[1:])
        command = ["sh", "-c", script, "fieldshot.sh", "1.5-abc"]
        accepted = subprocess.run(command, capture_output=True, text=True)
        token_path.write_text("wrong")
        rejected = subprocess.run(command, capture_output=True, text=True)
        frigate.shutdown()
    assert json.loads(accepted.stdout)["rows"][0]["label"] == "Pink Wader"
    assert rejected.returncode != 0 and "401" in rejected.stderr


def test_token_is_required_and_docs_page_works_offline(support, photo, tmp_path, browser):
    assert "needs a token" in run_failing_cli("serve", "--support", support, "--host", "0.0.0.0")
    assert "12 or more" in run_failing_cli("serve", "--support", support, FIELDSHOT_TOKEN="short")
    (tmp_path / "token").write_text(TOKEN + "\n")
    with run_server(support, "--token-file", tmp_path / "token") as port:
        for authorization in ("", f"Bearer {TOKEN}x", "Bearer \xe9", f"Basic {TOKEN}"):
            assert send_request(port, "/v1/health", Authorization=authorization)[0] == 401
        assert (
            send_request(port, "/v1/health", Authorization=f"Bearer {TOKEN}", Host="nest.local")[0]
            == 200
        )
        page, urls = browser.new_page(), []
        page.on("request", lambda request: urls.append(request.url))
        page.goto(f"http://127.0.0.1:{port}/docs")
        page.get_by_label("The token").fill(TOKEN)
        form = page.get_by_role("form", name="/v1/classify")
        form.locator("[type=file]").set_input_files(tmp_path / "a.jpg")
        form.get_by_role("button", name="Send").click()
        form.get_by_text('"label": "Pink Wader"').wait_for()
        page.close()
    assert all(f"127.0.0.1:{port}" in url for url in urls)
