"""Tests of downloading weights, against a fake model hub on loopback."""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants, hf_hub_url

from fieldshot import FieldshotError
from fieldshot.export.default import pretrained

MODEL = pretrained.PretrainedModel("owner/model", "a" * 40, "b" * 64, "MIT")


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.request_headers.append(self.headers)
        self.send_response(self.server.status_code)
        self.send_header("X-Repo-Commit", MODEL.revision)
        self.send_header("ETag", '"etag"')
        self.send_header("Content-Length", "7")
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"weights")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A server that replaces the hub, for a user who has a token and has not disabled telemetry."""
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.request_headers, server.status_code = [], 200
        endpoint = f"http://127.0.0.1:{server.server_port}"
        url_template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        assert hf_hub_url(MODEL.repository, "file").startswith(endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
        monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY", raising=False)
        monkeypatch.setenv("HF_TOKEN", "hf_fake")
        monkeypatch.setenv("no_proxy", "*")
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def test_download_sends_no_token_and_no_usage_data(hub):
    path = pretrained.fetch_weights_file(MODEL.repository, MODEL.revision)
    assert path.read_bytes() == b"weights"
    assert len(hub.request_headers) == 2
    for headers in hub.request_headers:
        assert "Authorization" not in headers
        products = [product.split("/")[0] for product in headers["User-Agent"].split("; ")]
        assert products == ["unknown", "hf_hub", "python"]
    assert not constants.HF_HUB_DISABLE_TELEMETRY
    assert "HF_HUB_DISABLE_TELEMETRY" not in os.environ


def test_unwritable_cache_is_named_as_cause(hub, tmp_path):
    (tmp_path / "cache").write_text("a file in place of the directory")
    with pytest.raises(FieldshotError, match=r"cannot write to the cache directory .*HF_HUB_CACHE"):
        MODEL.load_weights()


def test_http_status_and_offline_mode_are_named_as_causes(hub, monkeypatch):
    hub.status_code = 403
    with pytest.raises(FieldshotError, match="HTTP status 403"):
        MODEL.load_weights()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(FieldshotError, match="HF_HUB_OFFLINE is set"):
        MODEL.load_weights()
