"""The `Classifier` class of the Python API."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fieldshot.api.jobs import Summary, list_example_paths, normalize_queries, plan_job, run_job
from fieldshot.export.loading import resolve_model
from fieldshot.importers.sources import Labels
from fieldshot.importers.support import apply_labels
from fieldshot.outputs.class_directories import plan_class_directories
from fieldshot.project.job import Job
from fieldshot.runtime.base import defaults
from fieldshot.runtime.base.files import PathLike
from fieldshot.runtime.detection.megadetector import read_megadetector
from fieldshot.runtime.heads.names.overrides import NameOverrides, read_name_overrides
from fieldshot.runtime.media.inputs import Photos, is_non_streaming, iter_frames
from fieldshot.runtime.options import InferenceOptions
from fieldshot.runtime.pipeline import create_pipeline
from fieldshot.runtime.stream.inference import StreamResult, attach_images, classify_stream
from fieldshot.runtime.stream.region import Region
from fieldshot.runtime.stream.source import iter_captures
from fieldshot.runtime.stream.visits import Visit
from fieldshot.runtime.support.listing import SupportSource, list_support
from fieldshot.runtime.support.validation import Review
from fieldshot.runtime.types import Prediction

if TYPE_CHECKING:
    from fieldshot.api.watch.hook import VisitAction


class Classifier:
    """Classifies photos into the classes of a support set. Instances are thread-safe.

    Args:
        support: a directory with one subdirectory per class, a file from `enroll`, or a mapping
            from label to photos.
        labels: a file of existing labels, or "keywords", which gives the classes of the photos in
            the directory `support`.
        model: a bundle's directory. The default model is built on first use.
        device: cpu, cuda or tensorrt; auto selects the fastest that works.
        effort: how uncertain predictions are refined. normal embeds a close-up again at a higher
            resolution, and best uses a larger encoder, which is downloaded now.
        other: negative examples: photos of none of the classes, such as empty frames.
        support_detections: a MegaDetector file whose boxes crop the support photos.
        min_detection: the minimum confidence of a box in `support_detections`.
        find: when to run the animal detector on support and query photos: always, never, or
            auto, which skips close-ups.
        meanings: overrides of class names, for a model with semantic tables: a mapping, or a CSV
            file with the columns class and meaning.
        cache: whether to read and write the embedding cache.
        progress: whether to show progress bars on a terminal.
    """

    def __init__(
        self,
        support: SupportSource,
        *,
        labels: Labels | None = None,
        model: PathLike | None = None,
        device: str = "auto",
        effort: str = "normal",
        other: Photos | None = None,
        support_detections: PathLike | None = None,
        min_detection: float = defaults.MIN_DETECTION,
        find: str = "auto",
        meanings: NameOverrides = None,
        cache: bool = True,
        progress: bool = False,
    ) -> None:
        examples = apply_labels(
            support,
            labels,
            model=model,
            device=device,
            effort=effort,
            find=find,
            cache=cache,
            progress=progress,
        )
        listing = list_support(
            examples, other=other, detections=support_detections, min_detection=min_detection
        )
        name_overrides = read_name_overrides(meanings, listing.labels)
        self._pipeline = create_pipeline(
            resolve_model(model, device, effort),
            listing,
            InferenceOptions(find=find),
            name_overrides=name_overrides,
            cache=cache,
            progress=progress,
        )
        self.labels = listing.labels
        self.device = self._pipeline.model.device
        self.precision = self._pipeline.model.precision
        self._listing = listing
        self._default_find = find
        self._show_progress = progress
        self._example_paths = list_example_paths(support, other)
        # `report` would read a directory that `labels` describes as class directories.
        sources = {
            "support": None if labels else support,
            "model": model,
            "support_detections": support_detections,
        }
        self._source_paths = {
            name: os.path.abspath(source)
            for name, source in sources.items()
            if source is not None and not isinstance(source, Mapping)
        }

    def classify(
        self,
        photos: Photos,
        *,
        detections: PathLike | None = None,
        top_k: int = defaults.TOP_K,
        min_known: float = defaults.MIN_KNOWN,
        joint: bool = False,
        find: str | None = None,
        tile: str = "auto",
        each_animal: bool = False,
        gps: bool = False,
        min_detection: float = defaults.MIN_DETECTION,
        video: bool = False,
        fps: float = defaults.FPS,
        smooth: float = defaults.SMOOTH_SECONDS,
    ) -> Iterator[Prediction]:
        """Yield predictions lazily, in input order. An unreadable photo has the status "error".

        There is one prediction for each photo and for each sampled video frame. With
        `each_animal` or `detections`, there is one for each animal.

        Args:
            photos: a file, a directory, encoded bytes, a Pillow image, a uint8 RGB array, or an
                iterable of these.
            detections: a MegaDetector file whose boxes replace those of the built-in detector.
            top_k: the number of classes in `Prediction.top`.
            min_known: the value of `known` below which the status is "unknown". 0 disables this.
            joint: whether to classify the photos together, by transductive inference.
            find: overrides the classifier's `find` for these photos.
            tile: when the detector magnifies a frame in tiles: always, never, or auto for frames
                that seem to have several small animals.
            each_animal: whether to yield a prediction for every animal, not only the main one.
            gps: whether to include the photos' coordinates.
            min_detection: the minimum confidence of a detection. A frame without any is empty.
            video: whether to include the videos in directories.
            fps: the number of frames to classify for each second of video.
            smooth: the window in seconds over which a video's scores are averaged.
        """
        options = InferenceOptions(
            top_k=top_k,
            min_known=min_known,
            joint=joint,
            find=find or self._default_find,
            tile=tile,
            each_animal=each_animal,
            gps=gps,
            min_detection=min_detection,
            video=video,
            fps=fps,
            smooth=smooth,
        )
        frames = iter_frames(photos, video=video)
        detector = None
        if detections is not None:
            frame_list = list(frames)
            paths = filter(None, (frame.media.path for frame in frame_list))
            detector = read_megadetector(detections, paths, min_detection)
            frames = iter(frame_list)
        pipeline = replace(self._pipeline, options=options, detection_file=detector)
        return pipeline.predict_frames(frames, streaming=not is_non_streaming(photos))

    def write(
        self,
        queries: PathLike | Sequence[PathLike],
        out: PathLike,
        *,
        format: str | None = None,
        resume: bool = False,
        overwrite: bool = False,
        copy_to: PathLike | None = None,
        link_to: PathLike | None = None,
        ray: str | None = None,
        detections: PathLike | None = None,
        top_k: int = defaults.TOP_K,
        min_known: float = defaults.MIN_KNOWN,
        joint: bool = False,
        find: str | None = None,
        tile: str = "auto",
        each_animal: bool = False,
        gps: bool = False,
        min_detection: float = defaults.MIN_DETECTION,
        video: bool = False,
        fps: float = defaults.FPS,
        smooth: float = defaults.SMOOTH_SECONDS,
    ) -> Summary:
        """Classify the files and directories `queries`, and write the predictions to `out`.

        The arguments from `detections` on are those of `classify`.

        Args:
            format: table, jsonl, csv or megadetector. The default follows the suffix of `out`.
            resume: whether to continue an earlier run for `out`.
            overwrite: whether to replace `out` if it exists.
            copy_to: a directory to copy the photos into, with one subdirectory per class.
            link_to: like `copy_to`, but with links.
            ray: the address of a Ray cluster to distribute the work over, or "local".
        """
        options = InferenceOptions(
            top_k=top_k,
            min_known=min_known,
            joint=joint,
            find=find or self._default_find,
            tile=tile,
            each_animal=each_animal,
            gps=gps,
            min_detection=min_detection,
            video=video,
            fps=fps,
            smooth=smooth,
        )
        with plan_job(
            normalize_queries(queries),
            out,
            options,
            format=format,
            resume=resume,
            overwrite=overwrite,
            detections=detections,
            copy_to=copy_to,
            link_to=link_to,
            example_paths=self._example_paths,
            ray=ray,
        ) as job:
            return self.run(job)

    def run(self, job: Job) -> Summary:
        """Run a `job` from `plan_job`, which can validate arguments before a model is loaded."""
        return run_job(job, self._pipeline, self._source_paths, self._show_progress)

    def watch(
        self,
        source: PathLike,
        *,
        input_format: str | None = None,
        ca_file: PathLike | None = None,
        region: str | Sequence[float] | None = None,
        pictures: bool = False,
        top_k: int = defaults.TOP_K,
        min_known: float = defaults.MIN_KNOWN,
        find: str | None = None,
        each_animal: bool = False,
        min_detection: float = defaults.MIN_DETECTION,
        fps: float = defaults.FPS,
        smooth: float = defaults.SMOOTH_SECONDS,
    ) -> Iterator[Prediction]:
        """Yield predictions for a camera or a stream, dropping frames to keep up with it.

        The arguments from `top_k` on are those of `classify`.

        Args:
            source: a device, a URL or a file, in FFmpeg's syntax.
            input_format: FFmpeg's format for a camera: avfoundation or dshow. Linux needs none.
            ca_file: a PEM file with the certificate of a TLS source, or that of its authority.
            region: the left, top, width and height to crop to, as fractions of the frame's size.
            pictures: whether each prediction keeps its frame, which its `picture()` returns.
        """
        options = InferenceOptions(
            top_k=top_k,
            min_known=min_known,
            find=find or self._default_find,
            each_animal=each_animal,
            min_detection=min_detection,
            fps=fps,
            smooth=smooth,
        )
        results = self._classify_source(source, input_format, ca_file, region, options)
        if pictures:
            return (row for result in results for row in attach_images(result))
        return (row for result in results for row in result.rows)

    def visits(
        self,
        source: PathLike,
        *,
        only: str | Sequence[str] = (),
        cooldown: float = defaults.COOLDOWN_SECONDS,
        save: PathLike | None = None,
        max_disk: float | None = None,
        run: "VisitAction | None" = None,
        project: PathLike | None = None,
        input_format: str | None = None,
        ca_file: PathLike | None = None,
        region: str | Sequence[float] | None = None,
        min_known: float = defaults.MIN_KNOWN,
        find: str | None = None,
        each_animal: bool = False,
        min_detection: float = defaults.MIN_DETECTION,
        fps: float = defaults.FPS,
    ) -> Iterator[Visit]:
        """Yield each visit of an animal to a camera or a stream, when that visit has ended.

        The arguments from `input_format` on are those of `watch`.

        Args:
            only: the labels to report, or unknown, person or vehicle. The default is every animal.
            cooldown: the seconds without a species after which its visit ends.
            save: a directory for each visit's best frame.
            max_disk: the megabytes of saved frames above which the oldest are deleted.
            run: a command, or a function of the visit, to start as soon as its species is known.
            project: a project file to add the saved frames to.
        """
        from fieldshot.api.watch.dispatch import VisitOptions, report_visits, resolve_outcomes
        from fieldshot.api.watch.project_sink import open_project_sink

        # A visit aggregates its own frames, and smoothing would spread its label to the background.
        options = InferenceOptions(
            min_known=min_known,
            find=find or self._default_find,
            each_animal=each_animal,
            min_detection=min_detection,
            fps=fps,
            smooth=0,
        )
        save_directory = None if save is None else Path(save)
        project_path = None if project is None else Path(project)
        # This only validates that `save_directory` is not inside the support set.
        plan_class_directories(save_directory, None, (), self._example_paths)
        visit_options = VisitOptions(
            resolve_outcomes(only, self.labels),
            cooldown,
            save_directory,
            max_disk,
            run,
            project_path,
        )
        return report_visits(
            self._classify_source(source, input_format, ca_file, region, options),
            visit_options,
            lambda path: open_project_sink(path, self._pipeline, self._listing, options),
        )

    def review(self) -> Review:
        """Return the support set's estimated accuracy, and its likely errors and weak classes."""
        return self._pipeline.require_heads().validate_examples()

    def _classify_source(
        self,
        source: PathLike,
        input_format: str | None,
        ca_file: PathLike | None,
        region: str | Sequence[float] | None,
        options: InferenceOptions,
    ) -> Iterator[StreamResult]:
        has_detector = self._pipeline.model.bundle.manifest.detector is not None
        if region is not None and options.find == "auto" and has_detector:
            # A region lacks a camera's aspect ratio, so it would be classified as a close-up.
            options = replace(options, find="always")
        pipeline = replace(self._pipeline, options=options)
        ca_path = None if ca_file is None else Path(ca_file)
        frames = iter_captures(os.fspath(source), input_format, options.fps, ca_path)
        return classify_stream(pipeline, frames, Region.parse(region))
