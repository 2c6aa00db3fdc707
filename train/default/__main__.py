"""Fit the default model's heads for close-ups, and write them to export/shipped/."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import click
import numpy as np
import safetensors.numpy
import torch
from threadpoolctl import threadpool_limits

from fieldshot.export import shipped
from fieldshot.export.default.manifest import BEST_HEAD_SETTINGS, HEAD_SETTINGS
from fieldshot.export.loading import resolve_model
from fieldshot.runtime.base.defaults import GRAPH_HEADS
from fieldshot.runtime.base.files import write_file_atomically
from fieldshot.runtime.heads.calibration.features import MAX_SHOT
from fieldshot.runtime.heads.calibration.network import ConfidenceNet
from fieldshot.runtime.models.manifest import HeadSettings
from fieldshot.train.default.adapter import apply_adapter, apply_adapter_out_of_fold, fit_adapter
from fieldshot.train.default.confidence import (
    create_unfitted_network,
    fit_backbone_weight,
    fit_confidence_net,
    run_layer_zero,
)
from fieldshot.train.default.datasets import EmbeddedClass, embed_datasets
from fieldshot.train.default.episodes import (
    EmbeddedEpisode,
    sample_calibration_episode,
    sample_transductive_episode,
)
from fieldshot.train.default.layers import TrainingExample, build_example, train_layers
from fieldshot.train.tracing.graph_layers import trace_graph_layers

logger = logging.getLogger("fieldshot.train.default")

PARTS = ("head", "best", "layers")
_FOLD_COUNT = 4
# The fraction of episodes whose data set the adapter has seen; for the others it is held out.
_SEEN_DOMAIN_RATE = 0.7


def fit_head(
    classes: list[EmbeddedClass], settings: HeadSettings, episode_count: int
) -> tuple[bytes, bytes, bytes]:
    """Return the serialized adapter, reference species and confidence network of one encoder.

    Args:
        episode_count: for the backbone weight. The confidence network gets twice as many.
    """
    widths, rng = settings.widths, np.random.default_rng(0)
    clean_classes = [embedded for embedded in classes if embedded.is_clean]
    directions = fit_adapter(classes, widths)
    means = np.stack([embedded.mean for embedded in apply_adapter(clean_classes, directions)])
    labels_json = json.dumps([embedded.label for embedded in clean_classes])
    reference_species = safetensors.numpy.save(
        {"labels": np.frombuffer(labels_json.encode(), np.uint8), "means": means.astype(np.float16)}
    )
    # The adapter has never seen a user's classes, and for some users not even their domain.
    unseen_classes = apply_adapter_out_of_fold(classes, widths, _assign_folds(classes))
    unseen_domains = apply_adapter_out_of_fold(
        classes, widths, lambda embedded: embedded.dataset_index
    )

    def sample_episodes(count: int, max_shot: int) -> Iterator[EmbeddedEpisode]:
        for is_new_domain in (rng.random(count) > _SEEN_DOMAIN_RATE).tolist():
            pool = unseen_domains if is_new_domain else unseen_classes
            yield sample_calibration_episode(rng, pool, max_shot, is_new_domain=is_new_domain)

    weighting = fit_backbone_weight(sample_episodes(episode_count, 1), widths)
    network = create_unfitted_network(weighting)
    scored_episodes = (
        run_layer_zero(episode, settings, network)
        for episode in sample_episodes(2 * episode_count, MAX_SHOT)
    )
    fitted_network = fit_confidence_net(scored_episodes, network, settings)
    return safetensors.numpy.save(directions), reference_species, fitted_network.to_bytes()


def fit_layers(
    classes: list[EmbeddedClass], network: ConfidenceNet, episode_count: int, steps: int
) -> Iterator[tuple[str, bytes]]:
    """Yield the file name and ONNX graph of each method's layers. Fold 0 selects the step."""
    get_fold, rng = _assign_folds(classes), np.random.default_rng(0)
    photo_classes = [embedded for embedded in classes if not embedded.corruption.is_line_drawing]
    adapted_classes = apply_adapter_out_of_fold(photo_classes, HEAD_SETTINGS.widths, get_fold)

    def build_examples(count: int, *, for_validation: bool) -> list[TrainingExample]:
        pool = [
            embedded for embedded in adapted_classes if (get_fold(embedded) == 0) == for_validation
        ]
        episodes = (sample_transductive_episode(rng, pool) for _ in range(count))
        return [
            build_example(run_layer_zero(episode, HEAD_SETTINGS, network), network)
            for episode in episodes
        ]

    training = build_examples(max(episode_count // 2, 1), for_validation=False)
    validation = build_examples(max(episode_count // 6, 1), for_validation=True)
    for method in GRAPH_HEADS:
        head, loss = train_layers(method, HEAD_SETTINGS, training, validation, steps)
        logger.info("Selected the %s layers with a validation loss of %.4f.", method, loss)
        graph = trace_graph_layers(head, training[0].inputs, dynamic_width=True)
        yield shipped.get_layers_filename(method), graph


def _assign_folds(classes: list[EmbeddedClass]) -> Callable[[EmbeddedClass], int]:
    """Return a function that gives a class's fold, which is the same under every corruption."""
    clean_classes = (embedded for embedded in classes if embedded.is_clean)
    folds = {embedded.key: index % _FOLD_COUNT for index, embedded in enumerate(clean_classes)}
    return lambda embedded: folds[embedded.key]


def fit_part(
    part: str, classes: list[EmbeddedClass], episode_count: int, steps: int
) -> Iterable[tuple[str, bytes]]:
    """Return the name and content of each shipped file of `part`, which is one of PARTS."""
    if part == "layers":
        network = ConfidenceNet.from_bytes(shipped.read_file(shipped.CONFIDENCE_NET))
        return fit_layers(classes, network, episode_count, steps)
    if part == "best":
        settings = BEST_HEAD_SETTINGS
        names = shipped.BEST_ADAPTER, shipped.BEST_SPECIES, shipped.BEST_CONFIDENCE_NET
    else:
        settings = HEAD_SETTINGS
        names = shipped.ADAPTER, shipped.SPECIES, shipped.CONFIDENCE_NET
    return zip(names, fit_head(classes, settings, episode_count), strict=True)


@click.command(context_settings={"show_default": True})
@click.argument("part", type=click.Choice(PARTS))
@click.argument("data", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--out", "output_directory", type=click.Path(path_type=Path), default=shipped.DIRECTORY
)
@click.option(
    "--tasks",
    "episode_count",
    default=1500,
    help="Episodes to fit on; the confidence network gets twice as many.",
)
@click.option("--steps", default=2000, help="Training steps for each method's layers.")
def main(
    part: str, data: tuple[Path, ...], output_directory: Path, episode_count: int, steps: int
) -> None:
    """Fit PART on DATA: two or more directories with a subdirectory for each class.

    Only the even-numbered classes are used.
    """
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    model = resolve_model(None, "cpu", "best" if part == "best" else "normal")
    classes = embed_datasets(data, model)
    torch.manual_seed(0)
    # The matrices are small, and one thread makes the result reproducible.
    torch.set_num_threads(1)
    with threadpool_limits(1):
        files = dict(fit_part(part, classes, episode_count, steps))
    for name, content in files.items():
        with write_file_atomically(output_directory / name, overwrite=True) as stream:
            stream.write(content)


if __name__ == "__main__":
    main()
