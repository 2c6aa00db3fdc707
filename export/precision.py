"""Selecting a bundle's graphs for a precision, and checking them against FP32."""

import tempfile
from dataclasses import replace
from pathlib import Path

from fieldshot.runtime.backends.onnx_runtime import OnnxSession, create_static_int8_session
from fieldshot.runtime.base.arrays import Pixels
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.models import bundle
from fieldshot.runtime.models.manifest import Manifest

# A manifest, and the content of each file by name.
BundleContents = tuple[Manifest, dict[str, bytes]]

# The main backbone's reduced-precision variants.
_PRECISION_BY_FILE = {
    bundle.CPU_BACKBONE: "int8",
    bundle.INT8_BACKBONE: "int8",
    bundle.FP16_BACKBONE: "fp16",
}


def apply_precision(
    manifest: Manifest, files: dict[str, bytes], precision: str | None
) -> BundleContents:
    """Return the contents with the graphs that `precision` needs; None keeps them as they are."""
    if precision == "int8" and not {bundle.CPU_BACKBONE, bundle.INT8_BACKBONE} & files.keys():
        raise FieldshotError("this model has no INT8 graph; calibrate one with --calib DIR")
    if precision == "fp32":
        cpu_variants = map(bundle.get_cpu_variant, files)
        files = _exclude_files(files, {*_PRECISION_BY_FILE, *cpu_variants})
    if precision == "fp16":
        from fieldshot.calib.fp16 import convert_to_fp16

        files = _exclude_files(files, {bundle.INT8_BACKBONE})
        files[bundle.FP16_BACKBONE] = convert_to_fp16(files[bundle.BACKBONE])
    return replace(manifest, precision=precision or manifest.precision), files


def check_precisions(manifest: Manifest, files: dict[str, bytes], photos: list[Pixels]) -> None:
    """Raise DeviceError if a reduced-precision main backbone drifts from FP32 on the CPU.

    The comparison uses `photos`, or synthetic images if that list is empty.
    """
    from fieldshot.calib.parity import Fp32Reference

    variant_names = [name for name in files if name in _PRECISION_BY_FILE]
    if not variant_names:
        return
    other_encoders = [bundle.TOKEN_DETECTOR, *(stage.backbone for stage in manifest.stages[1:])]
    other_encoders += list(map(bundle.get_cpu_variant, other_encoders))
    fp32_files = _exclude_files(files, {*variant_names, *other_encoders})
    with tempfile.TemporaryDirectory() as temporary_directory:
        fp32_bundle = bundle.write_bundle(Path(temporary_directory, "fp32"), manifest, fp32_files)
        reference = Fp32Reference(fp32_bundle, photos)
        for name in variant_names:
            create_session = (
                create_static_int8_session if name == bundle.INT8_BACKBONE else OnnxSession
            )
            session = create_session(files[name])
            model = replace(reference.model, backbone=session, precision=_PRECISION_BY_FILE[name])
            reference.check_parity(model, name)


def _exclude_files(files: dict[str, bytes], excluded_names: set[str]) -> dict[str, bytes]:
    return {name: content for name, content in files.items() if name not in excluded_names}
