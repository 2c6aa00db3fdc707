"""Conversion of a checkpoint to a bundle, whose graphs are checked against the torch model."""

import logging
from dataclasses import asdict, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from fieldshot.calib.parity import create_sample_images
from fieldshot.export.probe import build_probe
from fieldshot.export.word_sources import read_vocabulary
from fieldshot.runtime.backends.onnx_runtime import OnnxSession
from fieldshot.runtime.base.arrays import normalize_rows
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import PathLike
from fieldshot.runtime.media.crops import PREPROCESSING
from fieldshot.runtime.models import bundle
from fieldshot.runtime.models.manifest import HeadSettings, HeadSpec, Manifest, StageSpec
from fieldshot.runtime.models.vocabulary import WORD_VECTOR_DIM, Vocabulary
from fieldshot.train.backbones import Backbone
from fieldshot.train.backbones.default import DefaultBackbone
from fieldshot.train.checkpoints import CheckpointMetadata, compute_space_id, load_trained_model
from fieldshot.train.heads.base import HeadInputs
from fieldshot.train.model import FewShotModel
from fieldshot.train.tracing.graph_layers import get_graph_inputs, trace_graph_layers
from fieldshot.train.tracing.metric_head import trace_metric_head
from fieldshot.train.tracing.to_onnx import trace_module

logger = logging.getLogger(__name__)

_MAX_EMBEDDING_ERROR = 1e-3
_MAX_PROBABILITY_ERROR = 1e-3
# Layer 0's logit scale for a support set that has no photos to hold out for tuning.
_DEFAULT_LOGIT_SCALE = 12


@torch.no_grad()
def bundle_checkpoint(
    run: PathLike, glove: PathLike | None, wordnet: PathLike | None
) -> tuple[Manifest, dict[str, bytes]]:
    """Return the manifest and the files, by name, of a bundle for a trained model.

    Args:
        run: a run directory or a checkpoint file.
        glove, wordnet: semantic tables to include instead of those that the run trained with.
    """
    model, metadata, vocabulary = load_trained_model(run)
    settings = model.settings
    if (glove or wordnet) and not settings.has_word_graph:
        logger.warning("this model has no word graph, so --glove and --wordnet are ignored")
    elif glove or wordnet:
        vocabulary = _merge_vocabularies(vocabulary, read_vocabulary(glove, wordnet))
    pixels = torch.from_numpy(np.stack(create_sample_images(settings.image_size)))
    embeddings = model.backbone(pixels)
    layers_graph = _trace_and_check_layers(model, embeddings) if metadata.with_layers else None
    if layers_graph is None:
        logger.info("The run's layers did not beat layer 0 in validation, so they are omitted.")
    if isinstance(model.backbone, DefaultBackbone):
        return _extend_default_bundle(model.backbone, metadata, layers_graph)

    backbone_graph = _trace_and_check_backbone(model.backbone, pixels, embeddings)
    files = {
        bundle.BACKBONE: backbone_graph,
        bundle.HEAD: trace_metric_head(),
        bundle.PROBE: build_probe(backbone_graph, settings.image_size),
    }
    if layers_graph:
        files[bundle.LAYERS] = layers_graph
    if vocabulary.table_names:
        files[bundle.VOCABULARY] = vocabulary.to_bytes()
    head_settings = HeadSettings(
        widths=[model.backbone.width],
        weightings=[[1]],
        logit_scale=_DEFAULT_LOGIT_SCALE,
        # Without validation classes there is no rejection threshold, so nothing is rejected.
        known_cosine=metadata.best_score.known_cosine if metadata.best_score else -1,
        whiten=settings.uses_whitening,
        joint=settings.joint,
    )
    stage = StageSpec(
        name="image",
        input_kind="image",
        space_id=compute_space_id(model),
        image_size=settings.image_size,
        backbone=bundle.BACKBONE,
        head=HeadSpec(head_settings, layers=bundle.LAYERS if layers_graph else None),
    )
    manifest = Manifest(
        name=f"{settings.method} on {settings.backbone}",
        preprocessing=PREPROCESSING,
        stages=(stage,),
        provenance={
            "step": metadata.step,
            "trained with semantic tables": metadata.semantic_tables,
            "settings": asdict(settings),
            bundle.SEEN_CLASSES: metadata.training_classes + metadata.validation_classes,
        },
        files={},
    )
    return manifest, files


def _extend_default_bundle(
    backbone: DefaultBackbone, metadata: CheckpointMetadata, layers_graph: bytes | None
) -> tuple[Manifest, dict[str, bytes]]:
    """Return the default bundle, with the layers attached to the encoder they were trained on."""
    encoder = backbone.encoder
    if bytes(backbone.encoder_id.tolist()).decode() != encoder.space_id:
        raise FieldshotError("the run was trained on another release's default model")
    manifest, files = encoder.head_weights.bundle.read_contents()
    seen_classes = [*metadata.training_classes, *metadata.validation_classes]
    seen_classes += cast(list[str], manifest.provenance[bundle.SEEN_CLASSES])
    provenance = {"settings": asdict(metadata.settings), bundle.SEEN_CLASSES: seen_classes}
    manifest = replace(manifest, provenance=manifest.provenance | provenance)
    if layers_graph is None:
        return manifest, files
    settings = replace(encoder.head_weights.settings, joint=metadata.settings.joint)
    file_name = bundle.CROP_LAYERS if encoder.spec.input_kind == "crop" else bundle.LAYERS
    manifest = manifest.replace_head(encoder.spec.name, settings=settings, layers=file_name)
    return manifest, files | {file_name: layers_graph}


def _merge_vocabularies(trained: Vocabulary, requested: Vocabulary) -> Vocabulary:
    """Return the `requested` tables, falling back to those that the run `trained` with."""
    if trained.words and requested.words and not np.array_equal(trained.vectors, requested.vectors):
        raise FieldshotError("the run was trained with other word vectors; omit --glove")
    if new_tables := [name for name in requested.table_names if name not in trained.table_names]:
        logger.warning(
            "the run was trained without %s: expect little gain", " or ".join(new_tables)
        )
    word_source = requested if requested.words else trained
    sense_source = requested if requested.senses else trained
    return replace(
        sense_source,
        words=word_source.words,
        vectors=word_source.vectors,
        name_overrides=trained.name_overrides,
    )


def _build_example_inputs(
    model: FewShotModel, embeddings: Tensor, support_classes: list[int]
) -> HeadInputs:
    """Return one episode with random semantics. The embeddings after the supports are queries."""
    way = max(support_classes) + 1
    rng = torch.Generator().manual_seed(0)
    word_vectors = torch.randn(1, way, WORD_VECTOR_DIM, generator=rng) * WORD_VECTOR_DIM**-0.5
    class_similarity = (0.2 + 0.8 * torch.eye(way)).unsqueeze(0)
    return model.prepare_inputs(
        embeddings[None], torch.tensor([support_classes]), word_vectors, class_similarity
    )


def _trace_and_check_backbone(backbone: Backbone, pixels: Tensor, expected: Tensor) -> bytes:
    """Trace the backbone, and check that the graph maps `pixels` to the `expected` embeddings."""
    graph = trace_module(backbone, {"pixels": (pixels[:2], ("batch",))}, {"embeddings": ("batch",)})
    actual = OnnxSession(graph).run({"pixels": pixels.numpy()})[0]
    distances = np.linalg.norm(normalize_rows(actual) - normalize_rows(expected.numpy()), axis=1)
    _check_parity("embeddings", float(distances.max()), _MAX_EMBEDDING_ERROR)
    return graph


def _trace_and_check_layers(model: FewShotModel, embeddings: Tensor) -> bytes:
    """Trace the head, and check the graph with other numbers of supports, classes and queries."""
    example = _build_example_inputs(model, embeddings, [0, 1, 2, 0, 1])
    graph = trace_graph_layers(model.head, example)
    inputs = _build_example_inputs(model, embeddings, [0, 1, 2, 3, 0, 1, 2, 3, 0])
    expected = model.head.eval()(inputs).log_probabilities[:, 0].exp().numpy()
    arrays = {name: tensor.numpy() for name, tensor in get_graph_inputs(inputs).items()}
    actual = np.exp(OnnxSession(graph).run(arrays)[0])
    _check_parity("probabilities", float(np.abs(actual - expected).max()), _MAX_PROBABILITY_ERROR)
    return graph


def _check_parity(quantity: str, error: float, max_error: float) -> None:
    summary = f"{quantity} differ from torch's by {error:.0e}"
    # Written as a negation so that NaN fails too.
    if not error <= max_error:
        raise FieldshotError(
            f"the exported graphs are wrong: {summary}, above the limit of {max_error:.0e}"
        )
    logger.info("On synthetic images, the exported %s.", summary)
