"""The loss that both detectors are trained with."""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import generalized_box_iou_loss

from fieldshot.runtime.detection.decoding import compute_cell_centres
from fieldshot.runtime.detection.detections import CATEGORIES
from fieldshot.train.detector.data.annotated import IGNORED_CATEGORY, AnnotatedImage

# The loss ignores a subject that is smaller than this, or mostly outside of the view.
_MIN_SUBJECT_CELLS = 0.45
_MIN_VISIBLE_FRACTION = 0.2
# A subject whose visible part is this many cells wide and high counts, however much is cut off.
_LARGE_SUBJECT_CELLS = 4
_MASKED_LOGIT = -20


def compute_view_loss(maps: Tensor, view: AnnotatedImage) -> Tensor:
    """Return the detection loss of the network's output (rows, columns, CHANNELS) for `view`.

    Besides the per-cell losses, the top cell of each subject and the top cell of the background
    have terms of their own, because they decide whether a frame is empty.
    """
    logits, category_logits, log_distances = maps.flatten(0, 1).split(
        [1, len(CATEGORIES), 4], dim=1
    )
    logits = logits[:, 0]
    if view.has_unboxed_subject:
        return 0.5 * functional.softplus(-logits.max())
    # All coordinates are in cells.
    stride = view.image.width / maps.shape[1]
    centres = torch.from_numpy(compute_cell_centres(*maps.shape[:2]))
    unclipped_boxes = torch.tensor(view.boxes / stride, dtype=torch.float32)
    boxes = unclipped_boxes.clamp(torch.zeros(4), torch.tensor(2 * view.image.size) / stride)
    sizes = boxes[:, 2:] - boxes[:, :2]
    unclipped_areas = (unclipped_boxes[:, 2:] - unclipped_boxes[:, :2]).prod(1)
    visible_fractions = sizes.prod(1) / unclipped_areas.clamp(1e-6)
    min_sides = sizes.amin(1)
    is_target = (min_sides >= _MIN_SUBJECT_CELLS) & (
        (visible_fractions >= _MIN_VISIBLE_FRACTION) | (min_sides >= _LARGE_SUBJECT_CELLS)
    )
    is_target &= torch.from_numpy(view.categories != IGNORED_CATEGORY)
    # (subjects, cells, 2) and (subjects, cells)
    offsets = (centres - (boxes[:, None, :2] + boxes[:, None, 2:]) / 2).abs()
    is_near = (offsets <= sizes[:, None] / 2 + 1).all(2) & (visible_fractions > 0)[:, None]
    background_logits = logits.masked_fill(is_near.any(0), _MASKED_LOGIT)
    loss = 0.5 * functional.softplus(background_logits.max())
    targets = torch.zeros_like(logits)
    cell_mask = (~is_near[~is_target].any(0) | is_near[is_target].any(0)).float()
    if is_target.any():
        sigmas = sizes[:, None] / 4 + 0.25
        heatmaps = (-(offsets / sigmas).square().sum(2) / 2).exp()[is_target]
        heatmaps = heatmaps / heatmaps.amax(1, keepdim=True)
        targets, assignments = heatmaps.max(0)
        # Every subject has the same total weight, whatever its number of cells.
        cell_weights = targets * (targets > 0.2) / heatmaps.sum(1)[assignments] / len(heatmaps)
        top_logits = logits.expand_as(heatmaps).masked_fill(heatmaps < 0.3, _MASKED_LOGIT).amax(1)
        distances = log_distances.clamp(max=4).exp()
        predicted_boxes = torch.cat([centres - distances[:, :2], centres + distances[:, 2:]], dim=1)
        categories = torch.from_numpy(view.categories)[is_target][assignments]
        cell_losses = 2 * generalized_box_iou_loss(predicted_boxes, boxes[is_target][assignments])
        cell_losses += 0.4 * functional.cross_entropy(category_logits, categories, reduction="none")
        loss = loss + 0.5 * functional.softplus(-top_logits).mean() + cell_weights @ cell_losses
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    focal_losses = cross_entropy * (logits.sigmoid() - targets).square()
    total: Tensor = loss + 2 * cell_mask @ focal_losses / (targets.sum() + 4)
    return total
