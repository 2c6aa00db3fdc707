"""The few-shot model: a backbone, a metric fitted to each support set, and a trainable head."""

from collections.abc import Callable, Iterable
from functools import cache, partial

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn
from torch.nn import functional

from fieldshot.runtime.base.arrays import Floats, Indices
from fieldshot.runtime.heads.metric import MahalanobisMetric, fit_metric
from fieldshot.train.backbones import Backbone
from fieldshot.train.backbones.default import DefaultBackbone
from fieldshot.train.heads.base import Head, HeadInputs, HeadOutputs
from fieldshot.train.heads.esmc import ESMC
from fieldshot.train.heads.metric import whiten_embeddings
from fieldshot.train.heads.protonet import ProtoNet
from fieldshot.train.heads.wpgn import WPGN
from fieldshot.train.settings import DEFAULT_CROP_BACKBONE, Settings

# Takes support embeddings (S, d) and their classes (S,).
MetricFitter = Callable[[Floats, Indices], MahalanobisMetric]

_get_threadpool_controller = cache(ThreadpoolController)


class FewShotModel(nn.Module):
    """A backbone and a head. `heads.base` defines the shape symbols."""

    def __init__(self, settings: Settings, *, download: bool = False) -> None:
        """Build the model. `download` fetches a timm backbone's pretrained weights."""
        super().__init__()
        self.settings = settings
        self.backbone: Backbone | DefaultBackbone
        if settings.uses_default_model:
            self.backbone = DefaultBackbone(for_crops=settings.backbone == DEFAULT_CROP_BACKBONE)
            self._fit_metric: MetricFitter = self.backbone.fit_metric
        else:
            self.backbone = Backbone(settings, download=download)
            self._fit_metric = partial(
                fit_metric,
                widths=[self.backbone.width],
                weights=[1],
                whiten=settings.uses_whitening,
            )
        self.head = build_head(settings, self.backbone.width)
        if isinstance(self.backbone, DefaultBackbone):
            self.head.initialize_as_metric(self.backbone.encoder.head_weights.settings.logit_scale)

    def embed_samples(self, samples: Tensor) -> Tensor:
        """Return embeddings (B, T, d) of pixels (B, T, side, side, 3). Embeddings pass through."""
        if samples.ndim > 3:
            samples = self.backbone(samples.flatten(0, 1)).unflatten(0, samples.shape[:2])
        return samples

    def forward(
        self,
        samples: Tensor,
        support_classes: Tensor,
        word_vectors: Tensor,
        class_similarity: Tensor,
    ) -> HeadOutputs:
        """Classify the queries of B episodes.

        Args:
            samples: pixels (B, T, side, side, 3) or embeddings (B, T, d), the S supports first.
            support_classes: (B, S).
            word_vectors: (B, N, w).
            class_similarity: (B, N, N).
        """
        embeddings = self.embed_samples(samples)
        # Distances and softmaxes are numerically unstable in half precision.
        with torch.autocast(samples.device.type, enabled=False):
            inputs = self.prepare_inputs(
                embeddings, support_classes, word_vectors, class_similarity
            )
            outputs: HeadOutputs = self.head(inputs)
            return outputs

    def prepare_inputs(
        self,
        embeddings: Tensor,
        support_classes: Tensor,
        word_vectors: Tensor,
        class_similarity: Tensor,
    ) -> HeadInputs:
        """Return the head's inputs for embeddings (B, T, d), under this model's kind of metric."""
        return build_head_inputs(
            embeddings, support_classes, word_vectors, class_similarity, self._fit_metric
        )


def build_head(settings: Settings, width: int) -> Head:
    """Return an untrained head of `settings.method` for embeddings of `width` dimensions."""
    if settings.method == "protonet":
        return ProtoNet(width)
    if settings.method in ("esmc", "egnn"):
        return ESMC(settings, width)
    return WPGN(settings, width)


def build_head_inputs(
    embeddings: Tensor,
    support_classes: Tensor,
    word_vectors: Tensor,
    class_similarity: Tensor,
    metric_fitter: MetricFitter,
) -> HeadInputs:
    """Fit a metric to each episode's supports, and whiten the embeddings (B, T, d) with it.

    The metric is fitted as at enrollment, without gradients; they flow through its application.
    """
    support_count = support_classes.shape[1]
    support, queries = embeddings[:, :support_count], embeddings[:, support_count:]
    # An overflow in half precision must show in the loss, instead of failing the eigensolver.
    support_arrays = support.detach().nan_to_num(0, 0, 0).cpu().numpy()
    class_arrays = support_classes.cpu().numpy()
    # Idle BLAS threads would keep spinning on the cores that torch needs next.
    with _get_threadpool_controller().limit(limits=1, user_api="blas"):
        metrics = [
            metric_fitter(episode_support, episode_classes)
            for episode_support, episode_classes in zip(support_arrays, class_arrays, strict=True)
        ]
    max_rank = max(metric.directions.shape[1] for metric in metrics)

    def stack_arrays(arrays: Iterable[Floats]) -> Tensor:
        stacked = np.stack(list(arrays))
        return torch.as_tensor(stacked, dtype=torch.float32, device=embeddings.device)

    def pad_directions(directions: Floats) -> Floats:
        return np.pad(directions, ((0, 0), (0, max_rank - directions.shape[1])))

    nodes = whiten_embeddings(
        embeddings,
        centre=stack_arrays(metric.centre[None] for metric in metrics),
        scale=stack_arrays(metric.scale[None] for metric in metrics),
        directions=stack_arrays(pad_directions(metric.directions) for metric in metrics),
    )
    membership = functional.one_hot(support_classes, word_vectors.shape[1]).float()
    support_weights = membership / membership.sum(1, keepdim=True)
    class_means = support_weights.transpose(1, 2) @ nodes[:, :support_count]
    prototype_norms = stack_arrays(
        np.linalg.norm(metric.prototypes, axis=1, keepdims=True) for metric in metrics
    )
    prototypes = functional.normalize(class_means, dim=-1) * prototype_norms
    return HeadInputs(
        support=support,
        queries=queries,
        support_nodes=nodes[:, :support_count],
        query_nodes=nodes[:, support_count:],
        support_weights=support_weights,
        prototypes=prototypes,
        offsets=stack_arrays(metric.prototype_offsets[None] for metric in metrics),
        word_vectors=word_vectors,
        class_similarity=class_similarity,
    )
