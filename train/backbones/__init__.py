"""Backbones, which map pixels to embeddings."""

from typing import Any

import torch
from torch import Tensor, nn

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.train.backbones.convnet import build_convnet
from fieldshot.train.backbones.resnet import build_resnet12
from fieldshot.train.settings import Settings

_EMBEDDING_WIDTH = 128
_IMAGENET_STATISTICS = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class Backbone(nn.Module):
    """A ConvNet, a ResNet-12 or a timm model, with its input normalization."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, settings: Settings, *, download: bool = False) -> None:
        """Build `settings.backbone`. `download` fetches a timm model's pretrained weights."""
        super().__init__()
        self._freezes_batch_norm = settings.is_pretrained or settings.frozen
        self._unit_length = settings.unit_length
        if settings.is_pretrained:
            self.network, statistics = _create_timm_model(settings, download)
            with torch.no_grad():
                dummy_image = torch.zeros(1, 3, settings.image_size, settings.image_size)
                self.width: int = self.network.eval()(dummy_image).shape[1]
        else:
            if settings.backbone == "convnet":
                body, feature_count = build_convnet(
                    settings.width, settings.attention, settings.image_size
                )
            else:
                body, feature_count = build_resnet12(use_eca=settings.backbone == "eca-resnet12")
            self.width, statistics = _EMBEDDING_WIDTH, _IMAGENET_STATISTICS
            self.network = nn.Sequential(
                body, nn.Linear(feature_count, self.width, bias=False), nn.BatchNorm1d(self.width)
            )
        self.register_buffer("mean", 255 * torch.tensor(statistics["mean"]).view(3, 1, 1))
        self.register_buffer("deviation", 255 * torch.tensor(statistics["std"]).view(3, 1, 1))
        self.requires_grad_(not settings.frozen)

    def forward(self, pixels: Tensor) -> Tensor:
        """Return embeddings (photos, width) of pixels (photos, side, side, 3) in 0..255."""
        images = (pixels.float().permute(0, 3, 1, 2) - self.mean) / self.deviation
        embeddings: Tensor = self.network(images).float()
        return nn.functional.normalize(embeddings) if self._unit_length else embeddings

    def train(self, mode: bool = True) -> "Backbone":
        """Set the training mode, except that a pretrained or frozen network stays in evaluation."""
        super().train(mode)
        if self._freezes_batch_norm:
            # An episode of a few classes would corrupt the pretrained batch statistics.
            self.network.eval()
        return self


def _create_timm_model(settings: Settings, download: bool) -> tuple[nn.Module, dict[str, Any]]:
    """Return the model without its classifier, and its configuration with "mean" and "std"."""
    import timm

    name = settings.backbone
    if not timm.is_model(name):
        raise FieldshotError(
            f"unknown backbone {name!r}: use convnet, resnet12, eca-resnet12 or a timm model's name"
        )
    try:
        has_fixed_size = getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False)
        options: dict[str, Any] = {"img_size": settings.image_size} if has_fixed_size else {}
        if download:
            overlay = {"file": _download_weights(name)}
            options |= {"pretrained": True, "pretrained_cfg_overlay": overlay}
        model = timm.create_model(name, num_classes=0, **options)
    except Exception as error:
        # timm and the hub client raise many types, for a missing tag, file or network alike.
        raise FieldshotError(f"cannot load the backbone {name}: {error}") from error
    return model, dict(getattr(model, "pretrained_cfg", _IMAGENET_STATISTICS))


def _download_weights(name: str) -> str:
    """Return the local path of a timm model's safetensors weights.

    timm's own loader would fall back to a pickle file if the repository had no safetensors.
    """
    from timm import get_pretrained_cfg

    from fieldshot.export.default.pretrained import fetch_weights_file

    repository = getattr(get_pretrained_cfg(name), "hf_hub_id", None)
    if not repository:
        raise FieldshotError("it has no pretrained weights on the model hub")
    return str(fetch_weights_file(repository, allow_token=True))
