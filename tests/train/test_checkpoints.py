import json

import pytest
import safetensors.torch
from safetensors import safe_open

from fieldshot.train.checkpoints import read_checkpoint, save_checkpoint
from tests.helpers import REPOSITORY_ROOT

STORED_DIRECTORY = REPOSITORY_ROOT / "tests" / "stored"


@pytest.mark.parametrize("name", ["1/wpgn", "1/esmc", "2/wpgn"])
def test_save_checkpoint_preserves_stored_names(name, tmp_path):
    original, copy = STORED_DIRECTORY / f"{name}.safetensors", tmp_path / "copy.safetensors"
    checkpoint = read_checkpoint(original)
    save_checkpoint(copy, checkpoint.metadata, checkpoint.state_dicts)
    assert safetensors.torch.load_file(copy).keys() == safetensors.torch.load_file(original).keys()
    with safe_open(original, "pt") as original_stream, safe_open(copy, "pt") as copy_stream:
        original_fields = json.loads(original_stream.metadata()["record"])
        copy_fields = json.loads(copy_stream.metadata()["record"])
    assert copy_fields.keys() == original_fields.keys() | {"with_layers"}
    assert read_checkpoint(copy).metadata == checkpoint.metadata


def test_read_checkpoint_migrates_version_1():
    metadata = read_checkpoint(STORED_DIRECTORY / "1" / "wpgn.safetensors").metadata
    settings = metadata.settings
    assert (settings.unit_length, settings.class_weight, settings.dropout) == (False, 0, 1)
    assert (settings.edge_networks, settings.matrices, metadata.with_layers) == (False, True, True)


def test_read_checkpoint_migrates_version_2():
    metadata = read_checkpoint(STORED_DIRECTORY / "2" / "wpgn.safetensors").metadata
    assert (metadata.settings.unit_length, metadata.settings.class_weight) == (True, 4)
    assert metadata.best_score.layer_zero_accuracy is None
    assert metadata.best_score.should_keep_layers
