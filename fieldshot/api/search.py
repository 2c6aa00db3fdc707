"""Finding one species among many photos."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from fieldshot.api.jobs import normalize_queries
from fieldshot.api.project_context import resolve_project_options
from fieldshot.export.loading import resolve_model
from fieldshot.project.rescoring import list_compatible_config_ids
from fieldshot.project.search import score_media_by_similarity
from fieldshot.runtime.base.arrays import Floats
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import PathLike
from fieldshot.runtime.base.progress import track_progress
from fieldshot.runtime.heads.ranking import (
    RANKING_SAMPLE_SIZE,
    SimilarityRanker,
    apply_detection_penalty,
)
from fieldshot.runtime.media.discovery import find_queries
from fieldshot.runtime.media.frame import Frame
from fieldshot.runtime.media.inputs import Photos, create_frame, load_still_frame
from fieldshot.runtime.models.encoder import Encoder
from fieldshot.runtime.models.model import ModelBundle
from fieldshot.runtime.options import InferenceOptions
from fieldshot.runtime.pipeline import (
    MIN_CANDIDATE_CONFIDENCE,
    InferencePipeline,
    create_pipeline,
    group_by_file,
)
from fieldshot.runtime.support.listing import list_support
from fieldshot.runtime.types import Match, round_probability
from fieldshot.store.connection import open_project
from fieldshot.store.detections import get_detection_location
from fieldshot.store.media.frames import open_frame
from fieldshot.store.media.lookup import MediaLookup
from fieldshot.store.queries.summaries import iter_media_summaries

_EMBEDDING_BATCH_SIZE = 2048
# The precision in which a project stores embeddings, so that both kinds of search agree.
_SPOOL_DTYPE = np.dtype("<f2")
_NO_ANIMAL_SCORE = -1.0

# Returns the embeddings (n, d) of the example photos by the given encoder.
EmbedExamples = Callable[[Encoder], Floats]


class _Candidate(NamedTuple):
    """A detected animal that has not been scored yet."""

    match: Match
    detection_confidence: float


def search(
    like: Photos,
    queries: PathLike | Sequence[PathLike] = (),
    *,
    project: PathLike | None = None,
    model: PathLike | None = None,
    device: str = "auto",
    effort: str | None = None,
    find: str | None = None,
    video: bool = False,
    cache: bool = True,
    progress: bool = False,
) -> list[Match]:
    """Return one match for each photo, the most similar to the examples first.

    A photo's score depends on the other photos. Unreadable photos come last.

    Args:
        like: photos of one species, in any form that `Classifier.classify` takes.
        queries: the files and directories to search.
        project: a project to search in place of `queries`, with its model. None of its photos
            is read.
        effort: with "best", every animal gets the larger encoder. A project remembers its own.
    """
    queries = normalize_queries(queries)
    if bool(queries) == (project is not None):
        raise FieldshotError("give either --query or --project")
    options, paths = InferenceOptions(find=find or "auto", video=video), []
    if project is None:
        paths = find_queries(queries, video=video)
    else:
        options = resolve_project_options(Path(project), {"find": find}, must_exist=True)
        with open_project(Path(project), write=False) as store:
            model = model or store.get_metadata("model")
            effort = effort or store.get_metadata("effort")
    listing = list_support({"the examples": like})
    loaded_model = resolve_model(model, device, effort or "normal")
    # Every candidate box is ranked, with its detection confidence as a penalty.
    options = InferenceOptions(
        find=options.find, each_animal=True, min_detection=MIN_CANDIDATE_CONFIDENCE
    )
    pipeline = create_pipeline(loaded_model, listing, options, cache=cache, progress=progress)
    embed_examples = pipeline.require_heads().get_embeddings
    if project is None:
        matches = _search_files(pipeline, paths, embed_examples, progress)
    else:
        matches = _search_project(Path(project), loaded_model, embed_examples)
    return sorted(matches, key=lambda match: (match.score is None, -(match.score or 0), match.path))


def open_match_frame(match: Match, project: Path | None) -> Frame:
    """Return the photo or clip frame of a match from `project`, or from a search of files.

    Raises:
        PhotoError: if the file cannot be reached.
    """
    if project is None:
        return load_still_frame(match.path, match.frame)
    with open_project(project, write=False) as store:
        return open_frame(store, MediaLookup(store).find_row(match.id, None).media_id, match.frame)


def _search_files(
    pipeline: InferencePipeline, paths: list[str], embed_examples: EmbedExamples, progress: bool
) -> Iterator[Match]:
    """Return each file's best match.

    The embeddings are spooled to temporary files, as ranking needs a sample of all of them.
    """
    best = {path: Match(path, _NO_ANIMAL_SCORE) for path in paths}
    candidates: dict[bool, list[_Candidate]] = {True: [], False: []}  # by `is_whole`
    with ExitStack() as stack:
        spools = {
            is_whole: stack.enter_context(tempfile.TemporaryFile()) for is_whole in candidates
        }
        files = group_by_file(pipeline.embed_frames(map(create_frame, paths)))
        for path, results in track_progress(files, len(paths), "Searching", show=progress):
            for result in results:
                if result.frame.error:
                    best[path] = Match(path, None, error=result.frame.error)
                    continue
                animals = result.detections.select(result.detections.is_embedded)
                for animal, embedding in zip(animals.to_records(), animals.embedding, strict=True):
                    match = Match(path, None, animal.box, result.frame.media.frame)
                    confidence = animal.confidence if result.has_calibrated_boxes else 1
                    candidates[animal.box is None].append(_Candidate(match, confidence))
                    spools[animal.box is None].write(embedding.astype(_SPOOL_DTYPE).tobytes())
        for is_whole, group in candidates.items():
            if not group:
                continue
            encoder = pipeline.model.get_comparison_encoder(is_crop=not is_whole)
            scores = _score_spool(encoder, embed_examples(encoder), spools[is_whole], len(group))
            confidences = np.array([candidate.detection_confidence for candidate in group])
            scores = apply_detection_penalty(scores, confidences)
            rounded_scores = map(round_probability, scores.tolist())
            for (match, _), score in zip(group, rounded_scores, strict=True):
                if (previous := best[match.path]).score is None or score > previous.score:
                    best[match.path] = replace(match, score=score, error=previous.error)
    return iter(best.values())


def _score_spool(encoder: Encoder, examples: Floats, spool: IO[bytes], count: int) -> Floats:
    """Return the similarity (count,) of the embeddings in `spool` to `examples` (n, d)."""
    dimension = examples.shape[1]
    row_bytes = dimension * _SPOOL_DTYPE.itemsize

    def read_rows(start: int, row_count: int) -> Floats:
        spool.seek(start * row_bytes)
        values = np.frombuffer(spool.read(row_count * row_bytes), _SPOOL_DTYPE)
        return values.reshape(-1, dimension).astype(np.float32)

    sample_step = count // RANKING_SAMPLE_SIZE + 1
    sample = np.vstack([read_rows(start, 1) for start in range(0, count, sample_step)])
    starts = range(0, count, _EMBEDDING_BATCH_SIZE)
    batches = (read_rows(start, _EMBEDDING_BATCH_SIZE) for start in starts)
    return SimilarityRanker(encoder.head_weights, examples, sample).compute_scores(batches)


def _search_project(
    project: Path, model: ModelBundle, embed_examples: EmbedExamples
) -> Iterator[Match]:
    """Yield each stored file's best match, from its stored embeddings."""
    with open_project(project, write=False) as store, store.transaction(write=False):
        if not list_compatible_config_ids(store, model):
            raise FieldshotError(
                f"{project} was made with another model or effort; run `classify` on it first"
            )
        best_detections = score_media_by_similarity(store, model, embed_examples)
        for file in iter_media_summaries(store):
            if file.error:
                yield Match(file.path, None, error=file.error, id=file.row_id)
            elif best := best_detections.get(file.media_id):
                box, frame_number = get_detection_location(store, best.detection_id)
                score = round_probability(best.score)
                yield Match(file.path, score, box, frame_number, id=file.row_id)
            else:
                yield Match(file.path, _NO_ANIMAL_SCORE, id=file.row_id)
