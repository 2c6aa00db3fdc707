import pytest
import torch

from fieldshot.train.augmentation import augment_batch
from fieldshot.train.backbones import Backbone
from fieldshot.train.backbones.attention import ChannelGate, EfficientChannelGate, SpatialGate
from fieldshot.train.settings import Settings


@pytest.mark.parametrize(
    ("overrides", "expected_millions"),
    [({}, 1.28), ({"width": 128}, 3.5), ({"backbone": "resnet12"}, 3.9)],
)
def test_parameter_count_matches_published_network(overrides, expected_millions):
    parameters = Backbone(Settings(**overrides)).parameters()
    parameter_count = sum(parameter.numel() for parameter in parameters)
    assert parameter_count / 1e6 == pytest.approx(expected_millions, rel=0.02)


@pytest.mark.parametrize(
    ("overrides", "expected_counts"),
    [
        ({"attention": "none"}, [0, 0, 0]),
        ({"attention": "1"}, [2, 2, 0]),
        ({"attention": "2"}, [4, 4, 0]),
        ({"attention": "3"}, [4, 0, 0]),
        ({"attention": "4"}, [0, 4, 0]),
        ({"backbone": "eca-resnet12"}, [0, 0, 1]),
    ],
)
@pytest.mark.parametrize("image_size", [24, 32, 84])
def test_attention_placement_sets_gate_counts(overrides, expected_counts, image_size):
    backbone = Backbone(Settings(image_size=image_size, **overrides))
    module_types = [type(module) for module in backbone.modules()]
    gate_types = (ChannelGate, SpatialGate, EfficientChannelGate)
    assert [module_types.count(gate_type) for gate_type in gate_types] == expected_counts
    assert backbone(torch.zeros(2, image_size, image_size, 3, dtype=torch.uint8)).shape == (2, 128)


def test_augment_batch_varies_each_image_and_preserves_its_colour():
    torch.manual_seed(0)
    pixels = torch.zeros(40, 32, 32, 3, dtype=torch.uint8)
    pixels[::2, :, :16, 0] = pixels[1::2, :, :16, 2] = 200
    augmented = augment_batch(pixels)
    assert augmented.mean((1, 2)).argmax(-1).tolist() == [0, 2] * 20
    assert 10 < (augmented[:, 0, 0].amax(-1) > 100).sum() < 30
    assert len(augmented.amax((1, 2, 3)).unique()) == 40
