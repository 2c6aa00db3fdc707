import sys

import pytest

from tests.fakes.tensorrt import create_fake_tensorrt


@pytest.fixture
def gpu_installer(monkeypatch, tmp_path):
    """A function that installs a fake GPU and libraries, and returns the GPU and `tensorrt`."""
    pytest.importorskip("cuda.bindings.driver")
    from tests.fakes.gpu import FakeGpu, create_fake_bindings, create_fake_pycuda

    monkeypatch.setattr("fieldshot.export.engines.store.get_cache_directory", lambda: tmp_path)

    def install_fakes(version="11.4.0", library="cuda-bindings"):
        gpu = FakeGpu()
        bindings = create_fake_bindings(gpu) if library == "cuda-bindings" else None
        monkeypatch.setitem(sys.modules, "cuda.bindings.driver", bindings)
        monkeypatch.setitem(sys.modules, "pycuda.driver", create_fake_pycuda(gpu))
        monkeypatch.setitem(sys.modules, "tensorrt", create_fake_tensorrt(gpu, version))
        return gpu, sys.modules["tensorrt"]

    return install_fakes
