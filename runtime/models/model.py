"""A bundle, loaded on one device."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import safetensors.numpy

from fieldshot.runtime.backends import Session
from fieldshot.runtime.backends.batching import (
    MAX_BATCH_SIZE,
    MAX_CONCURRENT_BATCHES,
    RowParallelSession,
)
from fieldshot.runtime.backends.lazy import LazySession
from fieldshot.runtime.backends.onnx_runtime import OnnxSession, create_static_int8_session
from fieldshot.runtime.base.arrays import normalize_rows
from fieldshot.runtime.base.errors import DeviceError
from fieldshot.runtime.base.files import get_cache_directory
from fieldshot.runtime.base.workers import get_core_count
from fieldshot.runtime.models.bundle import (
    CPU_BACKBONE,
    HEAD,
    INT8_BACKBONE,
    PROBE,
    Bundle,
    get_cpu_variant,
)
from fieldshot.runtime.models.encoder import Encoder, HeadWeights
from fieldshot.runtime.models.manifest import HeadSpec, InputKind
from fieldshot.runtime.models.optimized import load_optimized_session
from fieldshot.runtime.models.vocabulary import Vocabulary

# Working INT8 stays well above this; broken kernels fall far below.
MINIMUM_COSINE = 0.9


@dataclass(frozen=True)
class ModelBundle:
    """A bundle's sessions on one device, and its encoder cascades at one effort."""

    bundle: Bundle
    device: str
    precision: str
    # The primary stage's graphs, which are the ones that a device checks for parity.
    backbone: Session
    head: Session
    layers: Session | None
    secondary_sessions: Mapping[str, LazySession]  # by `Bundle.list_secondary_graphs`
    effort: str = "normal"
    requested_device: str = "auto"  # other machines of a cluster resolve it for themselves

    @property
    def encoder(self) -> Encoder:
        """The primary encoder: the first stage for close-ups."""
        return self._image_cascade[0]

    @property
    def has_crop_encoder(self) -> bool:
        """Whether crops around detections have encoders of their own."""
        return self._crop_cascade is not self._image_cascade

    def get_cascade(self, *, is_crop: bool) -> tuple[Encoder, ...]:
        """Return the encoders for crops around detections or for whole photos, cheapest first."""
        return self._crop_cascade if is_crop else self._image_cascade

    def get_comparison_encoder(self, *, is_crop: bool) -> Encoder:
        """Return the encoder in whose space many queries are compared with each other or stored.

        It is the last stage with a head of its own. The embeddings of later stages are comparable.
        """
        cascade = self.get_cascade(is_crop=is_crop)
        return next(encoder for encoder in reversed(cascade) if not encoder.shares_previous_head)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The semantic tables, which are empty if the model does not use class names."""
        return self.bundle.load_vocabulary()

    @property
    def thread_count(self) -> int:
        """How many concurrent single-image callers keep the device busy."""
        queued_count = 0 if self.device == "cpu" else MAX_CONCURRENT_BATCHES * MAX_BATCH_SIZE
        return get_core_count() + queued_count

    @property
    def cache_namespace(self) -> str:
        """An identifier of everything that an embedding depends on, besides pixels and stage."""
        backbone_name = self.bundle.select_backbone_file(self.device, self.precision)
        crop_space_id = self._crop_cascade[0].space_id
        digest = self.bundle.manifest.files[backbone_name]
        return f"{digest}/{crop_space_id}/{self.device}/{self.precision}"

    def verify_probe(self) -> "ModelBundle":
        """Return self, or raise DeviceError if the bundle's test image gives a wrong embedding."""
        probe = safetensors.numpy.load(self.bundle.read_file(PROBE))
        embedding = self.backbone.run({"pixels": probe["pixels"][None]})[0].ravel()
        if not normalize_rows(embedding) @ normalize_rows(probe["embedding"]) >= MINIMUM_COSINE:
            raise DeviceError(
                f"{self.bundle.directory} gives wrong results in {self.precision} on {self.device}"
            )
        return self

    @cached_property
    def _image_cascade(self) -> tuple[Encoder, ...]:
        return self._build_cascade("image")

    @cached_property
    def _crop_cascade(self) -> tuple[Encoder, ...]:
        return self._build_cascade("crop") or self._image_cascade

    def _build_cascade(self, input_kind: InputKind) -> tuple[Encoder, ...]:
        manifest = self.bundle.manifest
        encoders: list[Encoder] = []
        for stage in manifest.select_stages(input_kind, self.effort):
            is_primary = stage is manifest.stages[0]
            backbone = self.backbone if is_primary else self.secondary_sessions[stage.backbone]
            head_weights = (
                self._load_head_weights(stage.head, is_primary=is_primary)
                if stage.head
                else replace(encoders[-1].head_weights, logit_factor=stage.logit_factor)
            )
            previous = encoders[-1] if encoders else None
            encoders.append(Encoder(stage, backbone, head_weights, previous))
        return tuple(encoders)

    def _load_head_weights(self, spec: HeadSpec, *, is_primary: bool) -> HeadWeights:
        def open_on_cpu(name: str) -> Session:
            return LazySession(lambda: OnnxSession(self.bundle.get_verified_path(name)))

        adapter = open_on_cpu(spec.adapter) if spec.adapter else None
        if is_primary:
            return HeadWeights(self.bundle, spec, self.head, self.layers, adapter)
        layers = open_on_cpu(spec.layers) if spec.layers else None
        return HeadWeights(self.bundle, spec, open_on_cpu(HEAD), layers, adapter)


def assemble_model(
    bundle: Bundle,
    device: str,
    precision: str,
    backbone: Session,
    open_graph: Callable[[str], Session],
) -> ModelBundle:
    """Combine a device's primary `backbone` with heads that run on the CPU.

    Args:
        open_graph: opens a secondary graph by file name, when a photo first needs it.
    """
    head_spec = bundle.manifest.stages[0].head
    assert head_spec
    layers = OnnxSession(bundle.get_verified_path(head_spec.layers)) if head_spec.layers else None
    secondary_sessions = {
        name: LazySession(partial(open_graph, name)) for name in bundle.list_secondary_graphs()
    }
    head = OnnxSession(bundle.get_verified_path(HEAD))
    return ModelBundle(bundle, device, precision, backbone, head, layers, secondary_sessions)


def load_cpu_model(bundle: Bundle, precision: str) -> ModelBundle:
    """Load `bundle` with ONNX Runtime's CPU provider, in "int8" or "fp32"."""
    backbone_name = bundle.select_backbone_file("cpu", precision)
    if backbone_name == INT8_BACKBONE:
        backbone = create_static_int8_session(bundle.read_file(backbone_name))
    elif backbone_name == CPU_BACKBONE and bundle.directory.is_relative_to(get_cache_directory()):
        backbone = load_optimized_session(bundle, backbone_name)
    else:
        backbone = OnnxSession(bundle.get_verified_path(backbone_name))

    def open_graph(name: str) -> Session:
        if backbone_name == CPU_BACKBONE and get_cpu_variant(name) in bundle.manifest.files:
            name = get_cpu_variant(name)
        return RowParallelSession(OnnxSession(bundle.get_verified_path(name)))

    return assemble_model(bundle, "cpu", precision, RowParallelSession(backbone), open_graph)
