"""Tests that need an NVIDIA GPU: `python -m pytest -m gpu`."""

from dataclasses import replace

import numpy as np
import pytest

from fieldshot.api.deploy.diagnostics import check_backend
from fieldshot.calib.parity import Fp32Reference, create_sample_images
from fieldshot.export.devices import list_precisions, open_model
from fieldshot.runtime.backends.cuda import open_cuda
from fieldshot.runtime.base.arrays import normalize_rows
from fieldshot.runtime.base.errors import InstallationError, UnavailableError
from fieldshot.runtime.models.bundle import open_bundle

pytestmark = pytest.mark.gpu


def call_or_skip(function, *arguments):
    """Return `function`'s result. Skip if the back end is absent, but fail if it is broken."""
    try:
        return function(*arguments)
    except InstallationError:
        raise
    except UnavailableError as error:
        pytest.skip(str(error))


def test_buffer_round_trips_through_cuda_graph():
    cuda = call_or_skip(open_cuda)
    with cuda.activate_context():
        buffer, stream = cuda.allocate_buffer(256), cuda.create_stream()
        buffer.host[:] = np.arange(256)
        cuda.upload_buffer(buffer, 256, stream)
        cuda.synchronize_stream(stream)
        buffer.host[:] = 0
        launch_graph = cuda.capture_graph(lambda: cuda.download_buffer(buffer, 256, stream), stream)
        if launch_graph:
            launch_graph()
        else:
            cuda.download_buffer(buffer, 256, stream)
        cuda.synchronize_stream(stream)
    assert buffer.host.tolist() == list(range(256))


@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
@pytest.mark.parametrize("name", ["default", "wpgn", "esmc"])
def test_every_precision_matches_fp32_batched_and_unbatched(model, request, name, device):
    call_or_skip(open_model, model.bundle, device, "fp32")
    bundle = model.bundle
    if name != "default":
        bundle = open_bundle(request.getfixturevalue("small_bundles")[name])
    reference = Fp32Reference(bundle)
    images = create_sample_images(bundle.manifest.image_size) * 8
    for precision in list_precisions(bundle, device):
        results = check_backend(bundle, device, precision, 0.1)
        assert [result for result in results if not result.passed] == []
        gpu_model = open_model(bundle, device, precision)
        description = f"{precision} on {device}, unbatched"
        reference.check_parity(replace(gpu_model, device="cpu"), description)
        unbatched = np.vstack([gpu_model.encoder.embed_batch(image[None]) for image in images])
        batched = gpu_model.encoder.embed_batch(np.stack(images))
        assert (normalize_rows(unbatched) * normalize_rows(batched)).sum(axis=1).min() > 0.98
