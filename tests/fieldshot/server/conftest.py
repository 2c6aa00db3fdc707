"""A fixture that runs the review app in a subprocess."""

import re
import signal
import subprocess

import pytest

from tests.helpers import build_cli_command


class ReviewServer:
    """Runs `fieldshot review` as a subprocess in the working directory."""

    def __init__(self):
        self.process = None
        self.url = None
        self.port = 0

    def start(self, *arguments):
        """Start the command with `arguments`. A restart reuses the previous port."""
        command = build_cli_command("review", *arguments, "--no-browser", "--port", self.port)
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        self.url = re.search(r"http://\S+", self.process.stderr.readline())[0]
        self.port = int(self.url.split(":")[2].strip("/"))

    def kill(self):
        """Kill the process without letting it shut down."""
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def server():
    """Yield a server that is not started yet, and check afterwards that it exits cleanly."""
    server = ReviewServer()
    yield server
    if server.process.poll() is None:
        server.process.send_signal(signal.SIGINT)
        stderr = server.process.communicate(timeout=60)[1]
        assert server.process.returncode == 0 and "Traceback" not in stderr, stderr
