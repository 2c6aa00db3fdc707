"""A client of the review app, which is the only public interface that renames a species."""

import json
import re
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

SHUTDOWN_TIMEOUT_SECONDS = 120


def rename_in_review_app(project_path: Path, old_name: str, new_name: str) -> None:
    """Start `fieldshot review` on a free loopback port, rename a species, and stop the app."""
    action = {"id": "rename", "description": "", "rename": {"old": old_name, "new": new_name}}
    direct_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    arguments = ["review", str(project_path), "--port", "0", "--no-browser", "--device", "cpu"]
    command = [sys.executable, "-m", "fieldshot", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            base_url = _read_base_url(process)
            with direct_opener.open(f"{base_url}/api/project") as response:
                project_id = json.load(response)["id"]
            request = urllib.request.Request(
                f"{base_url}/projects/{project_id}/api/actions",
                json.dumps(action).encode(),
                {"Content-Type": "application/json"},
            )
            direct_opener.open(request).close()
        finally:
            process.send_signal(signal.SIGTERM)
            process.communicate(timeout=SHUTDOWN_TIMEOUT_SECONDS)


def _read_base_url(process: subprocess.Popen) -> str:
    log_lines = []
    for line in process.stderr:
        if match := re.search(r"http://127\.0\.0\.1:\d+", line):
            return match[0]
        log_lines.append(line)
    raise RuntimeError(f"`fieldshot review` exited without listening: {''.join(log_lines)}")
