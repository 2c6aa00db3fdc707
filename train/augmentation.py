"""Batched image augmentation on the training device."""

import torch
from torch import Tensor
from torch.nn import functional

# As fractions of the image's side.
_MIN_CROP_SCALE = 0.6
_MAX_CROP_OVERHANG = 0.1
# The largest relative change of brightness, contrast and saturation.
_COLOUR_JITTER = 0.1
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)


def augment_batch(pixels: Tensor) -> Tensor:
    """Return the images with an independent random crop, horizontal flip and colour jitter each.

    Args:
        pixels: (images, side, side, 3) uint8. The result has the same shape, as floats in 0..255.
    """
    image_count, device = len(pixels), pixels.device
    # Grid coordinates run from -1 to 1. A crop may extend slightly past the image's edge.
    scales = 1 - (1 - _MIN_CROP_SCALE) * torch.rand(image_count, 1, device=device)
    max_shifts = 1 - scales + _MAX_CROP_OVERHANG
    shifts = (2 * torch.rand(2, image_count, 1, device=device) - 1) * max_shifts
    grid_x, grid_y = torch.linspace(-1, 1, pixels.shape[1], device=device) * scales + shifts
    grid_x = torch.where(torch.rand(image_count, 1, device=device) < 0.5, grid_x, -grid_x)
    grid = torch.stack(torch.broadcast_tensors(grid_x.unsqueeze(1), grid_y.unsqueeze(2)), dim=-1)
    images = pixels.permute(0, 3, 1, 2).float()
    crops = functional.grid_sample(images, grid, padding_mode="border", align_corners=True)
    colours = crops.flatten(2).transpose(1, 2)

    # Brightness, contrast and saturation are all linear, so they fold into one matrix and offset.
    factors = 1 + _COLOUR_JITTER * (2 * torch.rand(3, image_count, 1, 1, device=device) - 1)
    brightness, contrast, saturation = factors
    luma = torch.tensor(_LUMA_WEIGHTS, device=device).view(3, 1)
    matrix = saturation * torch.eye(3, device=device) + (1 - saturation) * luma
    offset = (1 - contrast) * colours.mean((1, 2), keepdim=True)
    jittered = torch.baddbmm(brightness * offset, colours, brightness * contrast * matrix)
    return jittered.clamp_(0, 255).view(pixels.shape)
