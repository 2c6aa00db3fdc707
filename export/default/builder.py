"""Building the default bundle: DINOv2-small and MobileNetV3 concatenated, with the shipped head."""

import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from fieldshot.export import shipped
from fieldshot.export.default import dinov2, mobilenet, refinement
from fieldshot.export.default.adapter import build_shipped_adapter
from fieldshot.export.default.crop_encoder import build_crop_encoder_files
from fieldshot.export.default.detector import build_detector_files
from fieldshot.export.default.graph_io import add_normalization, serialize_image_graph
from fieldshot.export.default.lora import merge_lora
from fieldshot.export.default.manifest import (
    CROP_HEAD_SETTINGS,
    HEAD_SETTINGS,
    IMAGE_SIZE,
    PATCH_SIZE,
    PATCH_TOKENS_AFTER_BLOCK,
    add_best_stages,
    create_manifest,
)
from fieldshot.export.default.pretrained import DINOV2, DINOV2_BASE, MOBILENET
from fieldshot.export.default.token_detector import build_token_detector_files
from fieldshot.export.graph import CpuGraphBuilder, GraphBuilder, Weights
from fieldshot.export.precision import BundleContents
from fieldshot.export.probe import build_probe
from fieldshot.runtime.base.arrays import Floats
from fieldshot.runtime.heads.names.prior import fit_name_prior
from fieldshot.runtime.heads.names.semantics import build_class_semantics
from fieldshot.runtime.models import bundle
from fieldshot.runtime.models.manifest import Manifest
from fieldshot.runtime.models.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


def build_default_bundle(output_directory: Path) -> None:
    """Download the pretrained weights if they are not cached, and write the default bundle."""
    logger.info("Building the default model. This happens once, and downloads 110 MB.")
    logger.info("[1/3] Fetching %s", DINOV2.repository)
    dinov2_weights = DINOV2.load_weights()
    distilled_weights = merge_lora(
        dinov2.resample_patch_grid(dinov2_weights, IMAGE_SIZE, PATCH_SIZE),
        shipped.load_arrays(shipped.LORA),
    )
    logger.info("[2/3] Fetching %s", MOBILENET.repository)
    mobilenet_weights = MOBILENET.load_weights()
    logger.info("[3/3] Writing the graphs to %s", output_directory)
    fp32_backbone, cpu_backbone = (
        build_backbone_graph(graph, distilled_weights, mobilenet_weights, PATCH_TOKENS_AFTER_BLOCK)
        for graph in (GraphBuilder(), CpuGraphBuilder())
    )
    files = {
        bundle.BACKBONE: fp32_backbone,
        bundle.CPU_BACKBONE: cpu_backbone,
        bundle.HEAD: shipped.read_file(shipped.HEAD),
        bundle.ADAPTER: build_shipped_adapter(shipped.ADAPTER),
        bundle.CONFIDENCE_NET: shipped.read_file(shipped.CONFIDENCE_NET),
        bundle.SPECIES_MEANS: shipped.read_file(shipped.SPECIES),
        bundle.PROBE: build_probe(fp32_backbone, IMAGE_SIZE),
        **build_detector_files(mobilenet_weights),
        **build_token_detector_files(dinov2_weights),
        **build_crop_encoder_files(dinov2_weights, IMAGE_SIZE),
        **refinement.build_high_resolution_files(dinov2_weights),
    }
    bundle.write_bundle(output_directory, create_manifest(_load_training_species()[0]), files)


def add_best_effort(manifest: Manifest, files: dict[str, bytes]) -> BundleContents:
    """Return the default bundle's contents plus the encoder and heads of the effort "best"."""
    logger.info("Fetching %s for --effort best (350 MB, once).", DINOV2_BASE.repository)
    best_files = refinement.build_best_effort_files(DINOV2_BASE.load_weights(), IMAGE_SIZE)
    return add_best_stages(manifest), files | best_files


def add_graph_head(manifest: Manifest, files: dict[str, bytes], method: str) -> BundleContents:
    """Return the default bundle's contents plus the graph layers of `method`, wpgn or esmc."""
    layers = shipped.read_file(shipped.get_layers_filename(method))
    # The layers gain nothing on a single query, so they are used only in joint classification.
    for stage_name, settings, file_name in (
        ("image", HEAD_SETTINGS, bundle.LAYERS),
        ("crop", CROP_HEAD_SETTINGS, bundle.CROP_LAYERS),
    ):
        settings = replace(settings, joint=True, refine_below=0)
        manifest = manifest.replace_head(stage_name, settings=settings, layers=file_name)
    manifest = replace(manifest, provenance={**manifest.provenance, "head": method})
    return manifest, {**files, bundle.LAYERS: layers, bundle.CROP_LAYERS: layers}


def add_semantic_tables(
    manifest: Manifest, files: dict[str, bytes], vocabulary: Vocabulary
) -> BundleContents:
    """Return the default bundle's contents plus `vocabulary` and a name prior fitted with it."""
    labels, mean_embeddings = _load_training_species()
    semantics = build_class_semantics(vocabulary, labels, {}, quiet=True)
    prior = fit_name_prior(semantics, mean_embeddings)
    files = {**files, bundle.VOCABULARY: vocabulary.to_bytes(), bundle.NAME_PRIOR: prior.to_bytes()}
    return manifest.replace_head("image", name_prior=bundle.NAME_PRIOR), files


def build_backbone_graph(
    graph: GraphBuilder,
    dinov2_weights: Weights,
    mobilenet_weights: Weights,
    patch_tokens_after_block: Mapping[int, int],
) -> bytes:
    """Return the graph uint8 (batch, 224, 224, 3) -> (batch, 1664) of both backbones' features.

    Each backbone's part of the embedding is L2-normalized.

    Args:
        graph: an empty builder, whose class decides the precision.
        dinov2_weights: from `dinov2.resample_patch_grid`.
        mobilenet_weights: as published, with batch normalization not yet folded.
        patch_tokens_after_block: the token merging schedule, as `dinov2.add_dinov2` takes it.
    """
    channels_last, channels_first = add_normalization(graph, IMAGE_SIZE)
    features = [
        dinov2.add_dinov2(graph, channels_last, dinov2_weights, patch_tokens_after_block),
        mobilenet.add_mobilenet(
            graph, channels_first, mobilenet.fold_batch_norm(mobilenet_weights)
        ),
    ]
    embeddings = graph.add_node("Concat", *map(graph.add_l2_normalization, features), axis=1)
    return serialize_image_graph(
        graph, (IMAGE_SIZE, IMAGE_SIZE), embeddings, "embeddings", [sum(HEAD_SETTINGS.widths)]
    )


def _load_training_species() -> tuple[list[str], Floats]:
    """Return the classes that the shipped weights were fitted to, and their mean embeddings."""
    arrays = shipped.load_arrays(shipped.SPECIES)
    return json.loads(arrays["labels"].tobytes()), arrays["means"].astype(np.float32)
