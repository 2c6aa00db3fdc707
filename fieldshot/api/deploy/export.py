"""The Python API that writes bundles and builds their TensorRT engines."""

import logging
import shlex
from dataclasses import replace
from pathlib import Path

from fieldshot.export.devices import list_precisions, open_model
from fieldshot.export.loading import get_default_bundle_directory, use_bundle
from fieldshot.export.precision import BundleContents, apply_precision, check_precisions
from fieldshot.runtime.base.arrays import Pixels
from fieldshot.runtime.base.defaults import BUNDLE_DIRECTORY, GRAPH_HEADS, PRECISIONS
from fieldshot.runtime.base.errors import FieldshotError, UnavailableError, require_extra
from fieldshot.runtime.base.files import PathLike
from fieldshot.runtime.models import bundle
from fieldshot.runtime.models.bundle import Bundle, open_bundle
from fieldshot.runtime.models.manifest import DetectorSettings, Manifest

logger = logging.getLogger(__name__)

DEFAULT_OUTPUT_DIRECTORY = Path(BUNDLE_DIRECTORY)


def export_model(
    out: PathLike,
    *,
    model: PathLike | None = None,
    checkpoint: PathLike | None = None,
    effort: str = "normal",
    head: str | None = None,
    glove: PathLike | None = None,
    wordnet: PathLike | None = None,
    precision: str | None = None,
    calib: PathLike | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Path:
    """Write a bundle from a training run, another bundle or the default model, and return its path.

    Args:
        out: the bundle's directory.
        model: a bundle to start from. With neither this nor `checkpoint`, it is the default model.
        checkpoint: a training run's directory, or one of its checkpoint files.
        effort: best adds DINOv2-base to the default model, so that it can serve both efforts.
        head: trained graph layers to add to the default model, wpgn or esmc.
        glove: word vectors to include: a file, or a model name in gensim's downloader.
        wordnet: WordNet's nouns to include: a directory, or "nltk".
        precision: fp32 is FP32 on every device; fp16 also stores the graph that GPUs run; int8
            needs `calib`, unless the model already has an INT8 graph.
        calib: a directory of photos to calibrate an INT8 graph on.
        overwrite: whether to replace a bundle that is already at `out`.
        quiet: whether to omit the log message that says how to use the bundle.
    """
    if precision not in (None, *PRECISIONS):
        raise FieldshotError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
    if calib is not None and precision not in (None, "int8"):
        raise FieldshotError(f"--calib is for --precision int8, not {precision}")
    if model is not None and checkpoint is not None:
        raise FieldshotError("pass --model or --checkpoint, not both")
    if head not in (None, *GRAPH_HEADS):
        raise FieldshotError(f"head must be one of {', '.join(GRAPH_HEADS)}, not {head!r}")
    if head and checkpoint is not None:
        raise FieldshotError(f"--head {head} is for the default model, not for a checkpoint")
    if effort != "normal" and checkpoint is not None:
        raise FieldshotError(f"--effort {effort} is for the default model, not for a checkpoint")
    bundle.check_replaceable(Path(out), overwrite=overwrite)
    if checkpoint is None:
        manifest, files = use_bundle(model, _read_verified_contents, effort)
        needs_best = not manifest.supports_effort(effort)
        if needs_best or head or glove or wordnet:
            manifest, files = _extend_default_bundle(
                manifest, files, needs_best, head, glove, wordnet
            )
    else:
        with require_extra("train"):
            from fieldshot.train.tracing.bundle_builder import bundle_checkpoint
        manifest, files = bundle_checkpoint(checkpoint, glove, wordnet)
        if not manifest.detector and (detector_files := _try_build_detector_files()):
            manifest, files = replace(manifest, detector=DetectorSettings()), files | detector_files

    validation_photos: list[Pixels] = []
    if calib is not None:
        from fieldshot.calib.int8 import calibrate_int8, load_calibration_photos

        photos, validation_photos = load_calibration_photos(calib, manifest.image_size)
        files[bundle.INT8_BACKBONE], excluded_nodes = calibrate_int8(files[bundle.BACKBONE], photos)
        manifest = replace(
            manifest, provenance={**manifest.provenance, "not in INT8": excluded_nodes}
        )
    manifest, files = apply_precision(manifest, files, "int8" if validation_photos else precision)
    check_precisions(manifest, files, validation_photos)
    bundle.write_bundle(Path(out), manifest, files)
    if not quiet:
        logger.info("Wrote the bundle %s; pass it as --model.", out)
    return Path(out)


def build_engines(model: PathLike | None = None, *, effort: str = "normal") -> str:
    """Build and check a bundle's TensorRT engines for this machine, and return their precision.

    Args:
        model: a bundle's directory; None for the default model.
        effort: with best, the default model's engines include DINOv2-base.
    """

    def build_all_engines(source: Bundle) -> str:
        precision = list_precisions(source, "tensorrt")[0]
        for session in open_model(
            source, "tensorrt", precision, retry=True
        ).secondary_sessions.values():
            session.open()
        from fieldshot.export.engines.store import get_engine_directory

        logger.info("The %s engines are ready in %s.", precision, get_engine_directory())
        return precision

    try:
        return use_bundle(model, build_all_engines, effort)
    except UnavailableError as error:
        model_option = f" --model {shlex.quote(str(model))}" if model else ""
        raise UnavailableError(
            f"{error}. To build the engines, copy the bundle to the device and run "
            f"`fieldshot export --trt{model_option}` there"
        ) from error


def export_engines(
    out: PathLike | None = None,
    *,
    model: PathLike | None = None,
    checkpoint: PathLike | None = None,
    effort: str = "normal",
    head: str | None = None,
    glove: PathLike | None = None,
    wordnet: PathLike | None = None,
    precision: str | None = None,
    calib: PathLike | None = None,
    overwrite: bool = False,
) -> str:
    """Export a bundle if the arguments ask for one, build its engines, and return their precision.

    If this machine cannot build engines, the bundle is still written, for copying to the device.
    The arguments are those of `export_model`.
    """
    lacks_calib = precision == "int8" and calib is None
    if lacks_calib and not (model and bundle.INT8_BACKBONE in open_bundle(model).manifest.files):
        raise FieldshotError("INT8 engines need photos to calibrate on: add --calib DIR")
    needs_best = model and not open_bundle(model).manifest.supports_effort(effort)
    if any((out, needs_best, checkpoint, head, glove, wordnet, precision, calib)):
        model = export_model(
            out or DEFAULT_OUTPUT_DIRECTORY,
            model=model,
            checkpoint=checkpoint,
            effort=effort,
            head=head,
            glove=glove,
            wordnet=wordnet,
            precision=precision,
            calib=calib,
            overwrite=overwrite,
        )
    try:
        return build_engines(model, effort=effort)
    except UnavailableError:
        if model:
            raise
    # The default model is only in the cache, so export it for the user to copy to the device.
    default_manifest = open_bundle(get_default_bundle_directory(effort)).manifest
    is_exported = (DEFAULT_OUTPUT_DIRECTORY / bundle.MANIFEST).exists()
    if not is_exported or open_bundle(DEFAULT_OUTPUT_DIRECTORY).manifest != default_manifest:
        export_model(DEFAULT_OUTPUT_DIRECTORY, effort=effort, overwrite=overwrite)
    return build_engines(DEFAULT_OUTPUT_DIRECTORY)


def _read_verified_contents(source: Bundle) -> BundleContents:
    """Return the bundle's contents after its FP32 backbone has reproduced the probe."""
    open_model(source, "cpu", "fp32")
    return source.read_contents()


def _try_build_detector_files() -> dict[str, bytes]:
    """Return the detector's files, or none and a warning if its weights cannot be downloaded."""
    from fieldshot.export.default.detector import build_detector_files
    from fieldshot.export.default.pretrained import MOBILENET

    try:
        return build_detector_files(MOBILENET.load_weights())
    except FieldshotError as error:
        logger.warning("this bundle will not detect animals in whole frames: %s", error)
        return {}


def _extend_default_bundle(
    manifest: Manifest,
    files: dict[str, bytes],
    needs_best: bool,
    head: str | None,
    glove: PathLike | None,
    wordnet: PathLike | None,
) -> BundleContents:
    """Return the default bundle's contents with the requested optional components added."""
    from fieldshot.export import shipped
    from fieldshot.export.default.builder import (
        add_best_effort,
        add_graph_head,
        add_semantic_tables,
    )
    from fieldshot.export.word_sources import read_vocabulary

    if files.get(bundle.CONFIDENCE_NET) != shipped.read_file(shipped.CONFIDENCE_NET):
        raise FieldshotError(
            "--effort, --head, --glove and --wordnet apply to this release's default model (the "
            "last two also to a WPGN checkpoint), but not to this bundle"
        )
    if needs_best:
        manifest, files = add_best_effort(manifest, files)
    if glove or wordnet:
        manifest, files = add_semantic_tables(manifest, files, read_vocabulary(glove, wordnet))
    return add_graph_head(manifest, files, head) if head else (manifest, files)
