"""Every name in the fake TensorRT exists in NVIDIA's real bindings of that version.

The bindings are imported with empty stubs of the shared libraries, so none of them can be called.
"""

import enum
import os
import platform
import shutil
import subprocess
import sys

import pytest

from tests.fakes.tensorrt import VERSIONS, create_fake_tensorrt

LIBRARY_SYMBOLS = """
createInferBuilder_INTERNAL createInferRefitter_INTERNAL createInferRuntime_INTERNAL
createNvOnnxParserRefitter_INTERNAL createNvOnnxParser_INTERNAL getBuilderPluginRegistry
getNvOnnxParserVersion getPluginRegistry initLibNvInferPlugins"""
PRINT_MISSING_NAMES = """
import operator, sys, tensorrt_bindings
for name in sys.argv[1:]:
    try:
        operator.attrgetter(name)(tensorrt_bindings)
    except AttributeError:
        print(name)
"""


def iter_public_names(owner):
    """Yield the dotted public names in a module or class, including those of nested classes."""
    members = owner.__members__ if isinstance(owner, enum.EnumMeta) else vars(owner)
    for name, member in members.items():
        if not name.startswith("_"):
            yield name
            if isinstance(member, type):
                yield from (f"{name}.{nested_name}" for nested_name in iter_public_names(member))


def find_interpreter(version):
    """Return the path and version of a Python that has bindings for TensorRT `version`.

    TensorRT 10.3 has none for any Python after 3.12.
    """
    if version.startswith("11") or sys.version_info < (3, 13):
        return sys.executable, platform.python_version()
    for python_version in ("3.12", "3.11", "3.10"):
        for search_path in (None, os.defpath):
            python = shutil.which(f"python{python_version}", path=search_path)
            if python and not subprocess.run([python, "-V"], capture_output=True).returncode:
                return python, python_version
    return pytest.skip("needs a Python from 3.10 to 3.12 on the PATH")


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64") or not shutil.which("gcc"),
    reason="needs x86 Linux and gcc",
)
@pytest.mark.installs
@pytest.mark.parametrize("version", VERSIONS)
def test_fake_tensorrt_defines_only_real_names(version, tmp_path):
    package = f"tensorrt-cu{12 if version == '10.3.0' else 13}-bindings=={version}.*"
    install_command = ["pip", "install", "-q", "--no-deps", "--target", tmp_path, package]
    python, python_version = find_interpreter(version)
    wheel_options = ["--only-binary", ":all:", "--python-version", python_version]
    subprocess.run([sys.executable, "-m", *install_command, *wheel_options], check=True)
    (tmp_path / "empty.c").write_text(
        "".join(f"void {name}() {{}}" for name in LIBRARY_SYMBOLS.split())
    )
    for library in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        target = f"lib{library}.so.{version[:2]}"
        subprocess.run(["gcc", "-shared", "-o", target, "empty.c"], cwd=tmp_path, check=True)
    names = list(iter_public_names(create_fake_tensorrt(None, version)))
    assert "IExecutionContext.execute_async_v3" in names
    missing_names = subprocess.check_output(
        [python, "-c", PRINT_MISSING_NAMES, *names, "Builder.invented"],
        cwd=tmp_path,
        env={**os.environ, "LD_LIBRARY_PATH": str(tmp_path)},
        text=True,
    )
    assert missing_names.split() == ["Builder.invented"]
