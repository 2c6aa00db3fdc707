"""Install fieldshot into a virtual environment if needed, then run `classify`.

python scripts/run.py                            the project's own drawings of birds
python scripts/run.py SUPPORT QUERY [OPTION...]  your photos, with any option of `classify`
"""

import subprocess
import sys

from environment import REPOSITORY_ROOT, ensure_environment


def main(arguments: list[str]) -> int:
    """Run `classify` with `arguments`, and return its exit status."""
    if len(arguments) == 1:
        print(__doc__, file=sys.stderr)
        return 0 if arguments[0] in ("-h", "--help") else 2
    cli_command = [str(ensure_environment(".venv")), str(REPOSITORY_ROOT / "cli.py")]
    if not arguments:
        drawings = REPOSITORY_ROOT / "drawings"
        if not drawings.exists():
            subprocess.run([*cli_command, "sample", "--out", str(drawings)], check=True)
        print("No directories given: classifying drawings, not photos.", file=sys.stderr)
        arguments = [str(drawings / "support"), str(drawings / "query")]
    if not arguments[0].startswith("-"):
        arguments = ["--support", arguments[0], "--query", *arguments[1:]]
    return subprocess.run([*cli_command, "classify", *arguments]).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
