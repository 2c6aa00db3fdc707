"""Sessions that run a bundle's graphs as TensorRT engines, each built and checked on first use."""

import threading
from dataclasses import replace
from functools import cache, partial

import numpy as np

from fieldshot.calib.graph_parity import check_graph_parity
from fieldshot.calib.parity import MAX_HEAD_ERROR, Fp32Reference
from fieldshot.export.engines.builder import Profile, read_input_axes
from fieldshot.export.engines.store import EngineCheck, EngineStore
from fieldshot.runtime.backends import Arrays, Session
from fieldshot.runtime.backends.batching import MAX_BATCH_SIZE, BatchingSession
from fieldshot.runtime.backends.cuda import Cuda
from fieldshot.runtime.backends.onnx_runtime import OnnxSession
from fieldshot.runtime.backends.tensorrt import EngineSession, TensorRT
from fieldshot.runtime.base.arrays import Floats
from fieldshot.runtime.base.errors import DeviceError
from fieldshot.runtime.heads.nodes import MAX_NODES_PER_CLASS
from fieldshot.runtime.heads.prototype import SHORTLIST_SIZE
from fieldshot.runtime.models.bundle import ADAPTER, HEAD, LAYERS, Bundle

_PROFILE_GROWTH_FACTOR = 4


def get_initial_profile(bundle: Bundle, graph_name: str) -> Profile:
    """Return a graph's optimization profile, large enough to classify hundreds of classes."""
    width = sum(bundle.manifest.head.widths)
    if graph_name == HEAD:
        return {
            "queries": (1, 1, 128),
            "classes": (2, 32, 512),
            "width": (width, width, width),
            "rank": (1, min(128, width), width),
        }
    if graph_name.endswith(ADAPTER):
        return {"queries": (1, 1, 128)}
    if graph_name.endswith(LAYERS):
        max_node_count = SHORTLIST_SIZE * MAX_NODES_PER_CLASS
        return {
            "queries": (1, 1, 128),
            "classes": (2, SHORTLIST_SIZE, SHORTLIST_SIZE),
            "width": (width, width, width),
            "supports": (2, max_node_count, max_node_count),
        }
    return {"batch": (1, MAX_BATCH_SIZE // 2, MAX_BATCH_SIZE)}


class EngineFactory:
    """Opens a bundle's graphs as engines, and checks each new engine against FP32 on the CPU.

    With `retry`, it builds again the engines that failed on this machine before.
    """

    def __init__(self, bundle: Bundle, tensorrt: TensorRT, cuda: Cuda, *, retry: bool) -> None:
        self._bundle = bundle
        self._store = EngineStore(bundle, tensorrt, cuda, retry)
        self._get_reference = cache(partial(Fp32Reference, bundle))

    def open_backbone(self, precision: str) -> Session:
        """Return a session of the main backbone."""
        graph_name = self._bundle.select_backbone_file("tensorrt", precision)
        check = partial(self._check_component, "backbone", precision)
        return self._open_batching_session(graph_name, precision, check)

    def open_heads(self) -> tuple[Session, Session | None]:
        """Return FP32 sessions of layer 0 and, if the bundle has them, of the graph layers."""
        head = _ResizingSession(self._store, HEAD, partial(self._check_component, "head", "fp32"))
        if LAYERS not in self._bundle.manifest.files:
            return head, None
        check_layers = partial(self._check_component, "layers", "fp32")
        return head, _ResizingSession(self._store, LAYERS, check_layers)

    def open_graph(self, graph_name: str, precision: str) -> Session:
        """Return a session of an image graph other than the main backbone, such as the detector."""
        description = f"{graph_name} in {precision} on TensorRT"
        check = partial(check_graph_parity, self._bundle, graph_name, precision, description)
        return self._open_batching_session(graph_name, precision, check)

    def _open_batching_session(
        self, graph_name: str, precision: str, check: EngineCheck
    ) -> Session:
        profile = get_initial_profile(self._bundle, graph_name)
        return BatchingSession(self._store.open_engine(graph_name, precision, profile, check))

    def _check_component(self, component: str, precision: str, engine: Session) -> None:
        """Raise DeviceError if the model drifts with `engine` as its field `component`."""
        description = f"the {precision} backbone" if component == "backbone" else f"the {component}"
        reference = self._get_reference()
        model = replace(reference.model, device="tensorrt", precision=precision)
        model = replace(model, **{component: engine})  # type: ignore[arg-type]
        reference.check_parity(model, f"{description} on TensorRT")


class _ResizingSession:
    """An FP32 engine that is replaced by a larger one when its inputs exceed its profile."""

    def __init__(self, store: EngineStore, graph_name: str, check: EngineCheck) -> None:
        self._store = store
        self._graph_name = graph_name
        self._profile = get_initial_profile(store.bundle, graph_name)
        self._engine = store.open_engine(graph_name, "fp32", self._profile, check)
        self._resize_lock = threading.Lock()

    def run(self, arrays: Arrays) -> list[Floats]:
        with self._resize_lock:
            if not self._engine.supports_shapes(arrays):
                self._resize_engine(arrays)
            engine = self._engine
        return engine.run(arrays)

    def _resize_engine(self, arrays: Arrays) -> None:
        graph_path = self._store.bundle.get_verified_path(self._graph_name)
        profile = dict(self._profile)
        for input_name, axes in read_input_axes(graph_path).items():
            for axis, size in zip(axes, arrays[input_name].shape, strict=True):
                if isinstance(axis, str):
                    min_size, optimal_size, max_size = profile[axis]
                    while size > max_size:
                        max_size *= _PROFILE_GROWTH_FACTOR
                    profile[axis] = min_size, optimal_size, max_size

        def check_engine(engine: EngineSession) -> None:
            actual, expected = engine.run(arrays)[0], OnnxSession(graph_path).run(arrays)[0]
            if not np.allclose(actual, expected, rtol=MAX_HEAD_ERROR, atol=MAX_HEAD_ERROR):
                raise DeviceError(
                    f"the larger engine for {self._graph_name} differs from the graph by more "
                    f"than {MAX_HEAD_ERROR}"
                )

        self._engine = self._store.open_engine(self._graph_name, "fp32", profile, check_engine)
        self._profile = profile
