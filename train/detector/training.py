"""The training loops of the detector and of the token detector's head."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from fieldshot.runtime.backends import Session
from fieldshot.runtime.base.workers import map_ordered
from fieldshot.runtime.detection.decoding import DETECTOR_INPUT_SIZE, TOKEN_DETECTOR_INPUT_SIZE
from fieldshot.train.detector.data.annotated import AnnotatedImage, mirror_view
from fieldshot.train.detector.data.views import ViewSampler
from fieldshot.train.detector.loss import compute_view_loss
from fieldshot.train.detector.network import DetectorNetwork, TokenHead

logger = logging.getLogger(__name__)

# A view without its pixels, and its tokens (rows, columns, 384).
TokenView = tuple[AnnotatedImage, NDArray[np.float16]]

# Small views train more efficiently. The last steps use the input size of inference.
_SMALL_VIEW_SIZE = (256, 256)
_SMALL_VIEW_BATCH_SIZE = 12
_FULL_VIEW_BATCH_SIZE = 6
_FULL_VIEW_STEP_FRACTION = 0.12
_TOKEN_BATCH_SIZE = 16
_LEARNING_RATE = 3e-3
_WARM_UP_STEPS = 40
_CHECKPOINT_INTERVAL_STEPS = 100


def train_detector(network: DetectorNetwork, sampler: ViewSampler, steps: int) -> Iterator[int]:
    """Train `network` in place, yielding every 100th step and the last for the caller to save."""
    rng = np.random.default_rng(0)

    def sample_batch(step: int) -> tuple[Tensor, list[AnnotatedImage]]:
        if step > (1 - _FULL_VIEW_STEP_FRACTION) * steps:
            batch_size, view_size = _FULL_VIEW_BATCH_SIZE, DETECTOR_INPUT_SIZE
        else:
            batch_size, view_size = _SMALL_VIEW_BATCH_SIZE, _SMALL_VIEW_SIZE
        frame_width = DETECTOR_INPUT_SIZE[0]
        views = [sampler.sample_view(rng, view_size, frame_width) for _ in range(batch_size)]
        return torch.from_numpy(np.stack([np.asarray(view.image) for view in views])), views

    return _run_steps(network, sample_batch, steps, weight_decay=0.02)


def compute_token_views(
    token_session: Session, sampler: ViewSampler, view_count: int
) -> Iterator[TokenView]:
    """Yield `view_count` views with their tokens, by a session of `build_token_graph`."""
    placeholder = Image.new("1", TOKEN_DETECTOR_INPUT_SIZE)

    def compute_tokens(seed: int) -> TokenView:
        size = TOKEN_DETECTOR_INPUT_SIZE
        view = sampler.sample_view(np.random.default_rng(seed), size, size[0])
        tokens = token_session.run({"pixels": np.asarray(view.image)[None]})[0][0]
        return replace(view, image=placeholder), tokens.astype(np.float16)

    return map_ordered(compute_tokens, range(view_count))


def train_token_head(head: TokenHead, views: Sequence[TokenView], epochs: int) -> Iterator[int]:
    """Train `head` in place on `views`, yielding as `train_detector` does."""
    rng = np.random.default_rng(0)

    def sample_batch(_: int) -> tuple[Tensor, list[AnnotatedImage]]:
        indices = rng.integers(len(views), size=_TOKEN_BATCH_SIZE).tolist()
        batch = [views[index] for index in indices]
        # A mirrored grid of tokens is close enough to the mirrored image's to augment with.
        batch[::2] = [(mirror_view(view), tokens[:, ::-1]) for view, tokens in batch[::2]]
        inputs = torch.from_numpy(np.stack([tokens for _, tokens in batch])).float()
        return inputs, [view for view, _ in batch]

    steps = max(epochs * len(views) // _TOKEN_BATCH_SIZE, 1)
    return _run_steps(head, sample_batch, steps, weight_decay=0.1)


def _run_steps(
    network: nn.Module,
    sample_batch: Callable[[int], tuple[Tensor, list[AnnotatedImage]]],
    steps: int,
    weight_decay: float,
) -> Iterator[int]:
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, _LEARNING_RATE, weight_decay=weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / _WARM_UP_STEPS, 1) * (1 - step / steps)
    )
    network.to(memory_format=torch.channels_last)
    losses = []
    for step in range(1, steps + 1):
        inputs, views = sample_batch(step)
        outputs = network.train()(inputs)
        loss = torch.stack(
            [compute_view_loss(maps, view) for maps, view in zip(outputs, views, strict=True)]
        ).mean()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 2)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        if step % _CHECKPOINT_INTERVAL_STEPS == 0 or step == steps:
            logger.info("Step %d: loss %.3f", step, np.mean(losses[-_CHECKPOINT_INTERVAL_STEPS:]))
            yield step
