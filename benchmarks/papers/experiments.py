"""The training and evaluation settings of each experiment."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

METHODS = ("protonet", "wpgn", "esmc", "egnn", "dpgn")
SHOTS = (1, 2, 5)
# Two cranes, four storks and a heron. The default model was fitted to none of them.
WADERS = (
    "AFRICAN CROWNED CRANE",
    "SANDHILL CRANE",
    "ASIAN OPENBILL STORK",
    "JABIRU",
    "LESSER ADJUTANT",
    "MARABOU STORK",
    "CHINESE POND HERON",
)

_PHOTOS_PER_STEP = 90
_SMALL_BUDGET_SETTINGS = {
    "preset": "cifarfs",
    "backbone": "convnet",
    "width": 64,
    "fixed_episodes": False,
    "way": 20,
    "shot": 3,
    "queries": 30,
    "episodes": 1,
    "validate_every": 1000,
    "decay_every": 0,
    "weight_decay": 1e-5,
    "class_weight": 4,
    "dropout": 0,
}
_ABLATIONS: dict[str, Mapping[str, Any]] = {
    "as published": {},
    **{f"words {words}": {"words": words} for words in ("shuffled", "blank", "off")},
    **{f"distance {name}": {"distance": name} for name in ("euclidean", "manhattan")},
    **{f"activation {name}": {"activation": name} for name in ("relu", "prelu", "swish")},
    **{f"layers {count}": {"layers": count} for count in (0, 1, 3)},
}


@dataclass(frozen=True)
class Experiment:
    """One model to train or reuse and then evaluate, which gives one row of a table."""

    table: str
    row: str
    # For `train_model`. If empty, the parent's model is evaluated, or else the default model.
    train_arguments: Mapping[str, Any]
    evaluate_arguments: Mapping[str, Any]
    shots: tuple[int, ...] = (1, 5)
    parent: "Experiment | None" = None  # training starts from its backbone
    baseline: "Experiment | None" = field(default=None, repr=False)

    @property
    def name(self) -> str:
        """Return the name of the experiment's output directory."""
        return f"{self.table} {self.row}".replace(",", "").replace(" ", "-").lower()


def plan_small_budget(
    cifar_directory: Path, photo_budget: int, word_sources: Mapping[str, Any]
) -> Iterator[Experiment]:
    """Yield the CIFAR-FS experiments that fit on a CPU.

    Args:
        cifar_directory: CIFAR-100, with one subdirectory for each class.
        photo_budget: Training photos for each main model. Ablations get a fixed fraction of it.
        word_sources: The `glove` and `wordnet` arguments of `train_model`.
    """
    steps = photo_budget // _PHOTOS_PER_STEP
    field_test = {"data": cifar_directory, "preset": "cifarfs"}

    def build_settings(method: str, **overrides: Any) -> dict[str, Any]:
        settings = {**_SMALL_BUDGET_SETTINGS, "data": cifar_directory, "method": method}
        if method != "protonet":
            settings["joint"] = False
        if method == "wpgn":
            settings.update(word_sources)
        return {**settings, "steps": steps, **overrides}

    def build_frozen_settings(method: str, **overrides: Any) -> dict[str, Any]:
        head_steps = max(steps // 20, 1)
        schedule = {"steps": head_steps, "validate_every": max(head_steps // 4, 1)}
        return build_settings(method, frozen=True, class_weight=0, **schedule, **overrides)

    trained: dict[str, Experiment] = {}
    for method in METHODS:
        settings = build_settings(method)
        baseline = trained.get("protonet")
        trained[method] = Experiment("field", method, settings, field_test, SHOTS, None, baseline)
    yield from trained.values()

    protonet = trained["protonet"]
    paper_test = {**field_test, "protocol": "paper", "tasks": 2000}
    baseline = Experiment("paper", "protonet", {}, paper_test, SHOTS, protonet)
    yield baseline
    hungarian_test = {**paper_test, "hungarian": True}
    yield Experiment("paper", "protonet, Hungarian", {}, hungarian_test, SHOTS, protonet, baseline)
    episodes = {"fixed_episodes": True, "way": 5, "shot": 1, "queries": 5, "episodes": 16}
    for method in METHODS[1:]:
        settings = build_frozen_settings(method, joint=True, **episodes)
        yield Experiment("paper", method, settings, paper_test, SHOTS, trained[method], baseline)

    def build_ablation(row: str, parent: Experiment, baseline: Experiment | None) -> Experiment:
        overrides = _ABLATIONS.get(row, {})
        settings = build_frozen_settings("wpgn", way=10, shot=5, queries=20, **overrides)
        is_shuffled = overrides.get("words") == "shuffled"
        test = {**field_test, "words": "shuffled"} if is_shuffled else field_test
        return Experiment("WPGN", row, settings, test, parent=parent, baseline=baseline)

    ablations: dict[str, Experiment] = {}
    for row in _ABLATIONS:
        ablations[row] = build_ablation(row, trained["wpgn"], ablations.get("as published"))
    yield from ablations.values()
    # These separate the effect of the head from that of the backbone.
    for method in ("protonet", "esmc"):
        yield build_ablation(f"backbone of {method}", trained[method], ablations["as published"])
    euclidean = ablations["distance euclidean"]
    yield Experiment("field", "wpgn, Euclidean head", {}, field_test, SHOTS, euclidean, protonet)

    baseline = None
    for attention in ("none", "1", "2", "3", "4"):
        settings = build_settings("esmc", attention=attention, steps=max(steps // 15, 1))
        experiment = Experiment("attention", attention, settings, field_test, baseline=baseline)
        baseline = baseline or experiment
        yield experiment
    baseline = None
    for backbone in ("resnet12", "eca-resnet12"):
        settings = build_settings("wpgn", backbone=backbone, steps=max(steps // 40, 1))
        del settings["width"], settings["dropout"]
        experiment = Experiment("ECA", backbone, settings, field_test, baseline=baseline)
        baseline = baseline or experiment
        yield experiment


def plan_rare_birds(
    train_directory: Path, test_directory: Path, word_sources: Mapping[str, Any]
) -> Iterator[Experiment]:
    """Yield heads on frozen MobileNet features, trained on other birds and tested on `WADERS`."""
    common = {"data": train_directory, "backbone": "mobilenetv3_large_100.ra_in1k", "steps": 300}
    test = {"data": test_directory, "way": len(WADERS)}
    baseline = Experiment("waders", "dpgn", {**common, "method": "dpgn"}, test, (1,))
    yield baseline
    for words in ("real", "blank"):
        settings = {**common, "method": "wpgn", "words": words, **word_sources}
        yield Experiment("waders", f"wpgn, {words} names", settings, test, (1,), baseline=baseline)
    yield Experiment("waders", "default model", {}, test, (1,), baseline=baseline)


def plan_full_budget(
    directories_by_preset: Mapping[str, Path], word_sources: Mapping[str, Any]
) -> Iterator[Experiment]:
    """Yield the papers' published settings, with a model for each shot. They take GPU days."""
    for preset, directory in directories_by_preset.items():
        dataset = {"data": directory, "preset": preset}
        field_test = {**dataset, "tasks": 10_000}
        paper_test = {**field_test, "protocol": "paper"}
        for shot in SHOTS:
            table = f"{preset} {shot}-shot"
            for method in METHODS:
                settings = {**dataset, "method": method, "shot": shot}
                if method == "wpgn":
                    settings.update(word_sources)
                trained = Experiment(f"{table}, paper", method, settings, paper_test, (shot,))
                yield trained
                yield Experiment(f"{table}, field", method, {}, field_test, (shot,), trained)
