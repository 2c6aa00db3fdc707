"""Install the development environment if needed, then run pytest with the given arguments."""

import subprocess
import sys

from environment import REPOSITORY_ROOT, ensure_environment

if __name__ == "__main__":
    python = ensure_environment(".venv-dev", "[dev]")
    sys.exit(
        subprocess.run([python, "-m", "pytest", *sys.argv[1:]], cwd=REPOSITORY_ROOT).returncode
    )
