"""The default model's transformer in torch, with trainable low-rank updates (LoRA).

It mirrors `dinov2.py` and `token_merging.py` in `export/default/`, and a test checks their parity.
"""

from collections.abc import Mapping
from typing import Any

import timm
import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional

from fieldshot.export.default.dinov2 import resample_patch_grid
from fieldshot.export.default.manifest import IMAGE_SIZE
from fieldshot.export.default.token_merging import DOMINANT_SCORE
from fieldshot.export.graph import Weights


class LoraLinear(nn.Module):
    """A frozen linear layer plus a low-rank update that is initially zero."""

    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        self.layer = layer
        self.down = nn.Parameter(torch.randn(rank, layer.in_features) * layer.in_features**-0.5)
        self.up = nn.Parameter(torch.zeros(layer.out_features, rank))
        # Scaling by the weights' magnitude lets one learning rate suit every layer.
        self.gain = float(layer.weight.square().sum(1).mean().sqrt())

    def forward(self, tokens: Tensor) -> Tensor:
        """Apply the updated layer to `tokens` (batch, tokens, in_features)."""
        rows = tokens.flatten(0, 1)
        outputs = torch.addmm(self.layer(rows), rows @ self.down.T, self.gain * self.up.T)
        return outputs.view(*tokens.shape[:2], -1)


class LoraTransformer(nn.Module):
    """A frozen DINOv2-small with a configurable patch size, token merging and optional LoRA."""

    def __init__(
        self,
        weights: Weights,
        patch_size: int,
        patch_tokens_after_block: Mapping[int, int],
        rank: int = 0,
    ) -> None:
        """Build the transformer from pretrained `weights`, resampled to `patch_size`.

        Args:
            patch_tokens_after_block: by block index, the number of patch tokens left by merging.
            rank: the rank of the update to every linear layer; 0 for none.
        """
        super().__init__()
        self.net: Any = timm.create_model(
            "vit_small_patch14_dinov2", img_size=IMAGE_SIZE, patch_size=patch_size
        )
        resampled = resample_patch_grid(weights, IMAGE_SIZE, patch_size)
        self.net.load_state_dict({name: torch.tensor(array) for name, array in resampled.items()})
        self.net.requires_grad_(False).eval()
        self._patch_tokens_after_block = patch_tokens_after_block
        for name, layer in list(self.net.named_modules()):
            if rank and isinstance(layer, nn.Linear):
                self.net.set_submodule(name, LoraLinear(layer, rank))

    def export_lora_weights(self) -> Weights:
        """Return the FP16 factors of every update, in the form that `merge_lora` takes."""
        return {
            f"{name}.{suffix}": factor.detach().half().numpy()
            for name, layer in self.net.named_modules()
            if isinstance(layer, LoraLinear)
            for suffix, factor in (("up", layer.gain * layer.up), ("down", layer.down))
        }

    def forward(self, pixels: Tensor) -> Tensor:
        """Return unit embeddings (batch, 384) of `pixels` (batch, side, side, 3) in 0..255."""
        mean, std = torch.tensor([IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD])
        images = ((pixels / 255 - mean) / std).permute(0, 3, 1, 2)
        tokens = self.net._pos_embed(self.net.patch_embed(images))
        # The number of original tokens that each token represents.
        token_sizes = torch.ones(tokens.shape[:2])
        for index, block in enumerate(self.net.blocks):
            qkv = block.attn.qkv(block.norm1(tokens)).unflatten(2, (3, block.attn.num_heads, -1))
            queries, keys, values = qkv.permute(2, 0, 3, 1, 4)
            if index == len(self.net.blocks) - 1:
                queries, tokens = queries[:, :, :1], tokens[:, :1]
            bias = token_sizes.log()[:, None, None]
            attended = functional.scaled_dot_product_attention(queries, keys, values, bias)
            tokens = tokens + block.ls1(block.attn.proj(attended.transpose(1, 2).flatten(2)))
            if index in self._patch_tokens_after_block:
                class_token_scores = queries[:, :, :1] @ keys.mT * block.attn.scale + bias
                importance = class_token_scores.softmax(-1).mean((1, 2))
                output_count = self._patch_tokens_after_block[index] + 1
                weights = _assign_tokens(tokens, importance, output_count) * token_sizes[:, None]
                token_sizes = weights.sum(2)
                tokens = (weights / token_sizes[..., None] @ tokens).float()
            tokens = tokens + block.ls2(block.mlp(block.norm2(tokens)))
        return functional.normalize(self.net.norm(tokens[:, 0]), dim=-1)


@torch.no_grad()
def _assign_tokens(tokens: Tensor, importance: Tensor, output_count: int) -> Tensor:
    """Return a mask (batch, output_count, count) of which `tokens` merge into each output token."""
    normalized = functional.normalize(tokens, dim=-1)
    affinity = (normalized @ normalized.mT).float()
    affinity[:, 0] = affinity[:, :, 0] = -DOMINANT_SCORE
    affinity.diagonal(dim1=1, dim2=2).fill_(DOMINANT_SCORE)
    novelty = 1 - (affinity * (importance[:, None] > importance[:, :, None])).amax(2)
    priority = importance * novelty**2
    priority[:, 0] = DOMINANT_SCORE
    candidates = affinity.take_along_dim(priority.topk(output_count).indices[..., None], dim=1)
    return candidates.argmax(1, keepdim=True) == torch.arange(output_count)[:, None]
