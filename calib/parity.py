"""End-to-end parity check of a model on another device or precision against its FP32 graphs."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fieldshot.calib.synthetic_images import SPECIES, draw_bird
from fieldshot.runtime.base.arrays import Floats, Pixels, normalize_rows
from fieldshot.runtime.base.errors import DeviceError
from fieldshot.runtime.base.workers import map_ordered
from fieldshot.runtime.heads.prototype import PrototypeHead
from fieldshot.runtime.media.inputs import load_photo
from fieldshot.runtime.models.bundle import Bundle
from fieldshot.runtime.models.model import MINIMUM_COSINE, ModelBundle, load_cpu_model

logger = logging.getLogger(__name__)

# The tolerance on a probability, when only the head differs.
MAX_HEAD_ERROR = 5e-3
# Token merging is discrete, so even a last-bit difference can move an embedding slightly.
MIN_MEAN_COSINE_BY_PRECISION = {"fp32": 0.99, "fp16": 0.98, "int8": 0.96}
# Rounding may flip a prediction whose top two probabilities differ by at most this.
_MAX_FLIP_MARGIN = 0.5
_CLASS_COUNT = 4


def create_sample_images(side: int) -> list[Pixels]:
    """Return 16 synthetic (side, side, 3) images, which cycle through the four species."""
    return [load_photo(draw_bird(label, seed), side) for seed in range(4) for label in SPECIES]


class Fp32Reference:
    """FP32 outputs for a task in which the first images are the support set and all are queries."""

    def __init__(self, bundle: Bundle, photos: Sequence[Pixels] = ()) -> None:
        """Run `bundle` in FP32 on the CPU, on `photos` or else on synthetic images."""
        self.model = load_cpu_model(bundle, "fp32")
        self._images = photos or create_sample_images(bundle.manifest.image_size)
        self._image_kind = "photos" if photos else "drawings"
        self._embeddings = self._embed_images(self.model)
        self._probabilities = self._fit_head(self.model).predict_probabilities(self._embeddings)

    def check_parity(self, model: ModelBundle, title: str) -> str:
        """Compare `model` with the reference, and describe the difference.

        Args:
            title: identifies the model in messages.

        Raises:
            DeviceError: if an output is not finite or is outside the tolerance, or a confident
                prediction changes.
        """
        has_same_backbone = model.backbone is self.model.backbone
        embeddings = self._embeddings if has_same_backbone else self._embed_images(model)
        with np.errstate(invalid="ignore"):
            probabilities = self._fit_head(model).predict_probabilities(embeddings)
        if not (np.isfinite(embeddings).all() and np.isfinite(probabilities).all()):
            raise DeviceError(f"{title} gives values that are not finite")
        if has_same_backbone:
            error = np.abs(probabilities - self._probabilities).max()
            is_close = error <= MAX_HEAD_ERROR
            difference = f"probabilities within {error:.0e}"
        else:
            cosines = (normalize_rows(embeddings) * normalize_rows(self._embeddings)).sum(axis=1)
            is_close = (
                cosines.mean() >= MIN_MEAN_COSINE_BY_PRECISION[model.precision]
                and cosines.min() >= MINIMUM_COSINE
            )
            difference = f"mean cosine {cosines.mean():.4f}, lowest {cosines.min():.4f}"
        is_flipped = probabilities.argmax(axis=1) != self._probabilities.argmax(axis=1)
        report = (
            f"against FP32 on {len(is_flipped)} {self._image_kind}: {difference}, "
            f"{(~is_flipped).sum()} decisions the same"
        )
        sorted_probabilities = np.sort(self._probabilities)
        margins = sorted_probabilities[:, -1] - sorted_probabilities[:, -2]
        if not is_close or (is_flipped & (margins > _MAX_FLIP_MARGIN)).any():
            raise DeviceError(f"{title} drifts {report}")
        logger.info("Checked %s %s.", title, report)
        return report

    def _embed_images(self, model: ModelBundle) -> Floats:
        def embed_batch(batch: Sequence[Pixels]) -> Floats:
            return model.backbone.run({"pixels": np.stack(batch)})[0]

        if model.device != "cpu":
            # An engine has separate code paths for one image and for a batch.
            batches = [self._images[:1], self._images[1:]]
        else:
            batches = [[image] for image in self._images]
        return np.concatenate(list(map_ordered(embed_batch, batches)))

    def _fit_head(self, model: ModelBundle) -> PrototypeHead:
        """Fit to the FP32 embeddings, as for a support file that another machine wrote."""
        support_count = min(2 * _CLASS_COUNT, len(self._embeddings) // 2)
        # Synthetic images are classified confidently, so the graph layers would otherwise not run.
        weights = model.encoder.head_weights
        spec = replace(weights.spec, settings=replace(weights.settings, refine_below=1))
        classes = np.arange(support_count) % _CLASS_COUNT
        return PrototypeHead(replace(weights, spec=spec), self._embeddings[:support_count], classes)
