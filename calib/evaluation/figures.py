"""The papers' figures: edge weights by layer, a t-SNE of the nodes, and accuracy by layer."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from fieldshot.calib.evaluation.accuracy import EmbeddedDataset, Evaluation, EvaluationProtocol
from fieldshot.runtime.base.arrays import Floats, Indices, normalize_rows
from fieldshot.runtime.base.files import write_file_atomically
from fieldshot.runtime.base.text import escape_unprintable

FIGURE_FILE_NAMES = ("edges.png", "nodes.png", "accuracy.png")
_MAX_PLOTTED_CLASSES = 10


def write_figures(
    dataset: EmbeddedDataset,
    protocol: EvaluationProtocol,
    evaluation: Evaluation,
    output_directory: Path,
) -> None:
    """Write `FIGURE_FILE_NAMES` to `output_directory`, replacing any files with those names."""
    figures = _plot_figures(dataset, protocol, evaluation)
    for file_name, figure in zip(FIGURE_FILE_NAMES, figures, strict=True):
        with write_file_atomically(output_directory / file_name, overwrite=True) as stream:
            figure.savefig(stream, format="png", dpi=120)


def _plot_figures(
    dataset: EmbeddedDataset, protocol: EvaluationProtocol, evaluation: Evaluation
) -> Iterator[Figure]:
    # The first two figures show one episode, with many queries and few enough classes to read.
    plot_protocol = replace(protocol, name="field", way=min(evaluation.way, _MAX_PLOTTED_CLASSES))
    episode = next(plot_protocol.sample_episodes(dataset.rows_by_class))
    order = np.argsort(episode.query_classes, kind="stable")
    queries = dataset.embeddings[episode.queries[order]]
    query_classes = episode.query_classes[order]
    trace = dataset.fit_head(episode).trace_graph(queries)
    yield _plot_edges(trace.edges)
    # Matplotlib would parse an unescaped dollar sign as mathtext.
    labels = [
        escape_unprintable(dataset.labels[index]).replace("$", r"\$") for index in episode.classes
    ]
    embeddings = np.concatenate([dataset.embeddings[episode.support], queries])
    embedding_classes = np.concatenate([episode.support_classes, query_classes])
    node_classes = np.concatenate([trace.node_classes, query_classes])
    panels = {
        "embeddings": (embeddings, embedding_classes),
        "nodes after the last layer": (trace.nodes, node_classes),
    }
    yield _plot_nodes(panels, len(queries), labels)
    yield _plot_accuracy(evaluation)


def _plot_edges(edges: Floats) -> Figure:
    """Plot (layers, queries, support nodes) edge weights as one heat map per layer."""
    figure = Figure((1 + 2.2 * len(edges), 3.6), layout="constrained")
    panels = figure.subplots(1, len(edges), sharey=True, squeeze=False)[0]
    for layer, panel in enumerate(panels):
        image = panel.imshow(edges[layer], vmin=0, vmax=edges.max(), aspect="auto")
        panel.set(title=f"layer {layer}", xlabel="supports, by class", xticks=[], yticks=[])
    panels[0].set_ylabel("queries, by class")
    figure.colorbar(image, label="edge")
    return figure


def _plot_nodes(
    panels: dict[str, tuple[Floats, Indices]], query_count: int, labels: list[str]
) -> Figure:
    """Plot a t-SNE of each panel's (nodes, classes), whose last `query_count` rows are queries."""
    figure = Figure((11, 4.5), layout="constrained")
    figure.suptitle("t-SNE; stars are supports")
    for axes, (title, (nodes, classes)) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        tsne = TSNE(perplexity=min(20, len(nodes) / 3), random_state=0)
        points = tsne.fit_transform(normalize_rows(nodes))
        is_query = np.arange(len(nodes)) >= len(nodes) - query_count
        handles = []
        for class_index in range(len(labels)):
            colour = colormaps["tab10"](class_index)
            query_points = points[(classes == class_index) & is_query]
            support_points = points[(classes == class_index) & ~is_query]
            handles.append(axes.scatter(*query_points.T, color=colour, s=14))
            axes.scatter(*support_points.T, color=colour, s=120, marker="*", ec="black")
        axes.set(title=title, xticks=[], yticks=[])
    figure.legend(handles, labels, loc="outside right center")
    return figure


def _plot_accuracy(evaluation: Evaluation) -> Figure:
    figure = Figure((5.5, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(evaluation.by_layer, "o-", label="model")
    baseline = evaluation.baseline_accuracy
    axes.axhline(baseline, color="grey", linestyle="--", label="nearest centroid")
    axes.set(
        title=f"{evaluation.way}-way {evaluation.shot}-shot, {evaluation.protocol} protocol",
        xlabel="layer",
        ylabel="accuracy, %",
        xticks=range(len(evaluation.by_layer)),
    )
    axes.legend()
    return figure
