"""Copy the latest releases of the review app's JavaScript libraries from npm into its package."""

import json
import re
import subprocess
import tarfile
import tempfile
from pathlib import Path

VENDOR_DIRECTORY = Path(__file__).parent.parent / "fieldshot" / "server" / "static" / "vendor"
# The ES modules to copy, by package: each output file's name, and its path in the package.
MODULES_BY_PACKAGE = {
    "preact": {"preact.js": "dist/preact.mjs", "preact-hooks.js": "hooks/dist/hooks.mjs"},
    "htm": {"htm.js": "dist/htm.mjs"},
}


def copy_package(name: str, package_directory: Path) -> None:
    """Write the modules and the licence of the package `name` to `VENDOR_DIRECTORY`."""
    version = json.loads((package_directory / "package.json").read_text("utf-8"))["version"]
    header = f"// {name} {version}, copied by scripts/vendor.py. See {name}-LICENSE.txt.\n"
    for output_name, path in MODULES_BY_PACKAGE[name].items():
        source = (package_directory / path).read_text("utf-8")
        source = re.sub(r"//# sourceMappingURL=.*\n?", "", source)
        # A bare specifier needs an inline import map, which the content security policy forbids.
        source = source.replace('from"preact"', 'from"./preact.js"')
        (VENDOR_DIRECTORY / output_name).write_text(header + source, "utf-8")
    licence = (package_directory / "LICENSE").read_bytes()
    (VENDOR_DIRECTORY / f"{name}-LICENSE.txt").write_bytes(licence)


def main() -> None:
    """Download, extract and copy each package."""
    VENDOR_DIRECTORY.mkdir(exist_ok=True)
    for name in MODULES_BY_PACKAGE:
        with tempfile.TemporaryDirectory() as directory:
            subprocess.run(["npm", "pack", "--silent", name], cwd=directory, check=True)
            with tarfile.open(next(Path(directory).glob("*.tgz"))) as archive:
                archive.extractall(directory, filter="data")
            copy_package(name, Path(directory, "package"))


if __name__ == "__main__":
    main()
