"""The optimization step, and the optimizer state that a resumed run restores."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.heads.names.semantics import ClassSemantics
from fieldshot.train.augmentation import augment_batch
from fieldshot.train.checkpoints import StateDicts
from fieldshot.train.context import DTYPES_BY_PRECISION, TrainingContext
from fieldshot.train.data import Dataset
from fieldshot.train.episodes import EpisodeBatch, sample_training_batch
from fieldshot.train.model import FewShotModel
from fieldshot.train.settings import Settings

# Pretrained weights need a far lower learning rate than a new head.
_FINE_TUNING_LR_SCALE = 0.01
_WARM_UP_STEPS = 60
# Dropout only slows a run that is too short to overfit, so its rate ramps up gradually.
_DROPOUT_RAMP_STEPS = 1000
_MAX_GRADIENT_NORM = 10.0
_LABEL_SMOOTHING = 0.1


class _Objective(nn.Module):
    """The head's loss, plus that of an auxiliary linear classifier over all training classes.

    An episode contrasts a photo with a few classes. The classifier contrasts it with all of them,
    so the backbone needs far fewer samples.
    """

    def __init__(self, model: FewShotModel, class_count: int) -> None:
        super().__init__()
        self.model = model
        self.classifier: nn.Module = nn.Identity()
        if model.settings.class_weight and not model.settings.frozen:
            self.classifier = nn.Linear(model.backbone.width, class_count)

    def forward(self, samples: Tensor, batch: EpisodeBatch) -> tuple[Tensor, Tensor]:
        """Return the loss, and the last layer's log probabilities (B, Q, N)."""
        settings = self.model.settings
        embeddings = self.model.embed_samples(samples)
        outputs = self.model(
            embeddings, batch.support_classes, batch.word_vectors, batch.class_similarity
        )
        with torch.autocast(samples.device.type, enabled=False):
            loss = self.model.head.compute_loss(outputs, batch.support_classes, batch.query_classes)
            if isinstance(self.classifier, nn.Linear):
                gain = embeddings.shape[-1] ** 0.5 if settings.unit_length else 1
                logits = self.classifier(gain * embeddings).flatten(0, 1)
                loss = loss + settings.class_weight * nn.functional.cross_entropy(
                    logits, batch.dataset_classes.flatten(), label_smoothing=_LABEL_SMOOTHING
                )
        return loss, outputs.log_probabilities[-1]


class Trainer:
    """Optimizes a model with Adam on episodes of a data set, in one or several processes."""

    def __init__(
        self,
        model: FewShotModel,
        dataset: Dataset,
        semantics: ClassSemantics,
        context: TrainingContext,
    ) -> None:
        settings = model.settings
        self._model = model.to(context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._dataset = dataset
        self._semantics = semantics
        self._context = context
        self._final_dropout_rates = {
            module: settings.dropout * module.p
            for module in model.modules()
            if isinstance(module, nn.Dropout2d)
        }
        self._objective = _Objective(model, len(dataset.class_indices)).to(context.device)
        self._wrapped_objective: nn.Module = self._objective
        if context.process_count > 1:
            # A timm model may have unused parameters, and a head without layers has empty ones.
            is_fine_tuning = settings.is_pretrained and not settings.frozen
            self._wrapped_objective = DistributedDataParallel(
                self._objective, find_unused_parameters=is_fine_tuning or not settings.layers
            )
        head_parameters = [*model.head.parameters(), *self._objective.classifier.parameters()]
        groups = [{"params": head_parameters, "lr_scale": 1.0}]
        if not settings.frozen:
            lr_scale = _FINE_TUNING_LR_SCALE if settings.is_pretrained else 1.0
            groups.append({"params": list(model.backbone.parameters()), "lr_scale": lr_scale})
        self._optimizer = torch.optim.Adam(groups, weight_decay=settings.weight_decay, fused=True)
        self._scaler = torch.amp.GradScaler(
            context.device.type, enabled=settings.precision == "fp16"
        )

    def run_step(self, step: int) -> tuple[float, float]:
        """Update the weights once, and return the batch's loss and its accuracy in percent.

        All randomness derives from the seed, `step` (counted from 1) and the process's rank.
        """
        settings, device = self._model.train().settings, self._context.device
        rng = np.random.default_rng([settings.seed, step, self._context.rank])
        torch.manual_seed(int(rng.integers(2**63)))
        for dropout, final_rate in self._final_dropout_rates.items():
            dropout.p = final_rate * min(1, step / _DROPOUT_RAMP_STEPS)
        batch = sample_training_batch(
            rng, self._dataset.class_indices, self._semantics, settings, device
        )
        samples = torch.from_numpy(self._dataset.samples[batch.sample_indices]).to(device)
        if not settings.frozen:
            samples = augment_batch(samples.flatten(0, 1)).unflatten(0, batch.sample_indices.shape)
        dtype = DTYPES_BY_PRECISION[settings.precision]
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            loss, log_probabilities = self._wrapped_objective(samples, batch)
        if not loss.isfinite() and not self._scaler.is_enabled():
            raise FieldshotError(
                f"training diverged at step {step}; "
                f"try a --learning-rate below {settings.learning_rate}"
            )

        for group in self._optimizer.param_groups:
            group["lr"] = group["lr_scale"] * compute_learning_rate(settings, step)
        self._optimizer.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.unscale_(self._optimizer)
        nn.utils.clip_grad_norm_(self._objective.parameters(), _MAX_GRADIENT_NORM)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        return loss.item(), 100 * batch.compute_correctness(log_probabilities).mean().item()

    def get_state(self) -> StateDicts:
        """Return the state of the model, auxiliary classifier, optimizer and gradient scaler."""
        return {
            "model": self._model.state_dict(),
            "classifier": self._objective.classifier.state_dict(),
            "optimizer": {
                f"{index}/{name}": tensor
                for index, parameter_state in self._optimizer.state_dict()["state"].items()
                for name, tensor in parameter_state.items()
            },
            "scaler": {
                name: torch.from_numpy(np.array(value))
                for name, value in self._scaler.state_dict().items()
            },
        }

    def load_state(self, state_dicts: StateDicts) -> None:
        """Restore the result of `get_state`. A checkpoint omits the components that were empty."""
        self._model.load_state_dict(state_dicts["model"])
        self._objective.classifier.load_state_dict(state_dicts.get("classifier", {}))
        optimizer_state = self._optimizer.state_dict()
        parameters = [
            parameter for group in self._optimizer.param_groups for parameter in group["params"]
        ]
        for key, tensor in state_dicts.get("optimizer", {}).items():
            index, name = key.split("/")
            if name != "step":
                # Fused Adam iterates over raw memory, so a moment needs its parameter's layout.
                tensor = torch.empty_like(parameters[int(index)]).copy_(tensor)
            optimizer_state["state"].setdefault(int(index), {})[name] = tensor
        self._optimizer.load_state_dict(optimizer_state)
        self._scaler.load_state_dict(
            {name: tensor.item() for name, tensor in state_dicts.get("scaler", {}).items()}
        )


def compute_learning_rate(settings: Settings, step: int) -> float:
    """Return the learning rate at `step`, counted from 1: step decay, or warm-up and cosine."""
    if settings.decay_every:
        return settings.learning_rate * settings.decay ** ((step - 1) // settings.decay_every)
    cosine = (1 + math.cos(math.pi * (step - 1) / settings.steps)) / 2
    return settings.learning_rate * min(1, step / _WARM_UP_STEPS) * cosine
