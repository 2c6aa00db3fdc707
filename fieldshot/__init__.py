"""Few-shot image classification in the field."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import TYPE_CHECKING

from fieldshot.version import __version__ as __version__

_SIBLING_PACKAGES = ("fieldshot.calib", "fieldshot.export", "fieldshot.runtime", "fieldshot.train")


class _CheckoutFinder:
    """Finds the subpackages that a source checkout keeps beside this package, not inside it."""

    @staticmethod
    def find_spec(name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in _SIBLING_PACKAGES:
            return None
        return PathFinder.find_spec(name, [str(Path(__file__).parent.parent)])


if not (Path(__file__).parent / "runtime").is_dir():
    # It must precede the finder of an editable install, which may point to another checkout.
    sys.meta_path.insert(0, _CheckoutFinder)

# Type checkers read the first branch. At run time, each name is imported on first use, so that
# `fieldshot --help` does not load NumPy and ONNX Runtime. A test checks that the branches agree.
if TYPE_CHECKING:
    from fieldshot.api.classifier import Classifier as Classifier
    from fieldshot.api.deploy.export import build_engines as build_engines
    from fieldshot.api.deploy.export import export_model as export_model
    from fieldshot.api.deploy.system_info import describe as describe
    from fieldshot.api.enrollment import enroll as enroll
    from fieldshot.api.jobs import Summary as Summary
    from fieldshot.api.labels import LabelSummary as LabelSummary
    from fieldshot.api.projects import Project as Project
    from fieldshot.api.report import write_report as write_report
    from fieldshot.api.research import evaluate as evaluate
    from fieldshot.api.research import train_model as train_model
    from fieldshot.api.search import search as search
    from fieldshot.calib.evaluation.accuracy import Evaluation as Evaluation
    from fieldshot.importers.sources import LabelSource as LabelSource
    from fieldshot.project.events import Event as Event
    from fieldshot.project.stations import Station as Station
    from fieldshot.runtime.base.errors import FieldshotError as FieldshotError
    from fieldshot.runtime.stream.visits import Visit as Visit
    from fieldshot.runtime.support.validation import Review as Review
    from fieldshot.runtime.types import Candidate as Candidate
    from fieldshot.runtime.types import Match as Match
    from fieldshot.runtime.types import Prediction as Prediction
    from fieldshot.server.launcher import review as review
    from fieldshot.server.service.launcher import serve as serve
else:
    _MODULES_BY_NAME = {
        "Classifier": "fieldshot.api.classifier",
        "build_engines": "fieldshot.api.deploy.export",
        "export_model": "fieldshot.api.deploy.export",
        "describe": "fieldshot.api.deploy.system_info",
        "enroll": "fieldshot.api.enrollment",
        "Summary": "fieldshot.api.jobs",
        "LabelSummary": "fieldshot.api.labels",
        "Project": "fieldshot.api.projects",
        "write_report": "fieldshot.api.report",
        "evaluate": "fieldshot.api.research",
        "train_model": "fieldshot.api.research",
        "search": "fieldshot.api.search",
        "Evaluation": "fieldshot.calib.evaluation.accuracy",
        "LabelSource": "fieldshot.importers.sources",
        "Event": "fieldshot.project.events",
        "Station": "fieldshot.project.stations",
        "FieldshotError": "fieldshot.runtime.base.errors",
        "Visit": "fieldshot.runtime.stream.visits",
        "Review": "fieldshot.runtime.support.validation",
        "Candidate": "fieldshot.runtime.types",
        "Match": "fieldshot.runtime.types",
        "Prediction": "fieldshot.runtime.types",
        "serve": "fieldshot.server.service.launcher",
        "review": "fieldshot.server.launcher",
    }
    __all__ = ["__version__", *_MODULES_BY_NAME]

    def __getattr__(name: str) -> object:
        if name not in _MODULES_BY_NAME:
            raise AttributeError(f"module 'fieldshot' has no attribute {name!r}")
        return getattr(import_module(_MODULES_BY_NAME[name]), name)
