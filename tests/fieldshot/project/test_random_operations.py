"""Seeded histories of what a user does to photos, tables and a project.

FIELDSHOT_TEST_HISTORIES sets their number, which is small by default.
"""

import os
import random
from concurrent.futures import Executor, Future
from contextlib import nullcontext

import pytest

from fieldshot.api import project_context
from fieldshot.export.loading import resolve_model
from fieldshot.runtime.base import workers
from fieldshot.store import connection
from tests.fieldshot.project.user_model import User
from tests.helpers import REPOSITORY_ROOT

# It is small, and has no detector.
MODEL = REPOSITORY_ROOT / "tests/stored/2/bundle"
HISTORY_COUNT = int(os.environ.get("FIELDSHOT_TEST_HISTORIES", "20"))
OPERATION_COUNT = 20
FILE_OPERATION_WEIGHTS = {
    User.swap_card: 2,
    User.move_season: 2,
    User.copy_photo: 1,
    User.swap_names: 1,
    User.tag_photos: 2,
    User.rewrite_time: 1,
}
OPERATION_WEIGHTS = FILE_OPERATION_WEIGHTS | {
    User.back_up_card: 1,
    User.classify_season: 2,
    User.interrupt_run: 2,
    User.classify_mounted_card: 1,
    User.shift_clock: 1,
    User.export_table: 2,
    User.edit_table: 4,
    User.import_table: 2,
    User.label_photo: 1,
    User.undo_decision: 2,
}


class FakeExecutor(Executor):
    """Runs each task at once, so that a history is deterministic and waits for no thread."""

    def submit(self, function, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future


@pytest.fixture(scope="module", autouse=True)
def single_thread_and_model():
    model = resolve_model(MODEL, "cpu", "normal")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(project_context, "resolve_model", lambda *_: model)
        patch.setattr(workers, "ThreadPoolExecutor", lambda *_, **__: FakeExecutor())
        patch.setattr(workers, "_get_pool", lambda *_: FakeExecutor())
        patch.setattr(connection, "_checkpoint_periodically", nullcontext)
        yield


@pytest.mark.parametrize("seed", range(HISTORY_COUNT))
def test_history_loses_moves_revives_and_doubles_nothing(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = random.Random(seed)
    user = User(rng, monkeypatch, MODEL.with_name("support.fieldshot"), MODEL)
    operations = rng.choices([*OPERATION_WEIGHTS], [*OPERATION_WEIGHTS.values()], k=OPERATION_COUNT)
    for operation in [*operations, User.classify_season]:
        print(operation.__name__)
        operation(user)
        if operation not in FILE_OPERATION_WEIGHTS:
            user.check_rows()
