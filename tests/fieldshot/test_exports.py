"""Tests of the names that the top-level package exports lazily."""

import ast
import inspect
import subprocess
import sys

import fieldshot
from tests.helpers import REPOSITORY_ROOT


def test_lazy_exports_match_type_checking_imports():
    modules_by_name = {
        alias.asname: node.module
        for node in ast.walk(ast.parse(inspect.getsource(fieldshot)))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if alias.asname
    }
    assert modules_by_name == {"__version__": "fieldshot.version", **fieldshot._MODULES_BY_NAME}
    assert all(hasattr(fieldshot, name) for name in fieldshot.__all__)


def test_cli_import_does_not_load_numpy():
    script = "import sys, fieldshot.commands; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], cwd=REPOSITORY_ROOT, check=True)
