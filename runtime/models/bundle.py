"""The bundle format: a directory with a manifest, ONNX graphs and their tables."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from fieldshot.runtime.base.errors import BundleError, FieldshotError
from fieldshot.runtime.base.files import (
    PathLike,
    check_format,
    hash_file,
    write_directory_atomically,
    write_file_atomically,
)
from fieldshot.runtime.models.manifest import Manifest, parse_manifest
from fieldshot.runtime.models.migrations import upgrade_manifest
from fieldshot.runtime.models.vocabulary import Vocabulary

FORMAT = "fieldshot-bundle"
VERSION = 6

# The file names are part of the stored format.
MANIFEST = "manifest.json"
BACKBONE = "backbone.onnx"
CPU_BACKBONE = "backbone.cpu.onnx"
FP16_BACKBONE = "backbone.fp16.onnx"
INT8_BACKBONE = "backbone.int8.onnx"
HEAD = "head.onnx"
LAYERS = "layers.onnx"
ADAPTER = "adapter.onnx"
CONFIDENCE_NET = "priors.safetensors"
# The mean adapted embeddings of the species that the model was fitted on.
SPECIES_MEANS = "species.safetensors"
NAME_PRIOR = "looks.safetensors"
VOCABULARY = "vocabulary.safetensors"
PROBE = "probe.safetensors"
# The animal detector.
SCENE_CLASSIFIER = "router.onnx"
DETECTOR = "finder.onnx"
TOKEN_DETECTOR = "token-detector.onnx"
RESCORER = "verifier.safetensors"
DETECTOR_GRAPHS = (SCENE_CLASSIFIER, DETECTOR, TOKEN_DETECTOR)
# The encoder of crops around detections.
CROP_BACKBONE = "field.onnx"
CROP_ADAPTER = "field-adapter.onnx"
CROP_LAYERS = "field-layers.onnx"
CROP_CONFIDENCE_NET = "field-confidence.safetensors"
# The refinement stage for uncertain close-ups.
HIGH_RESOLUTION_BACKBONE = "closer.onnx"
# The refinement stages of the effort "best".
BEST_BACKBONE = "best.onnx"
BEST_ADAPTER = "best-adapter.onnx"
BEST_CONFIDENCE_NET = "best-confidence.safetensors"
BEST_SPECIES_MEANS = "best-species.safetensors"
BEST_CROP_ADAPTER = "best-field-adapter.onnx"
BEST_CROP_CONFIDENCE_NET = "best-field-confidence.safetensors"

# The provenance key for the labels that a model was trained or validated on.
SEEN_CLASSES = "classes seen"


def get_cpu_variant(backbone_name: str) -> str:
    """Return the file name of a backbone's dynamic INT8 variant, which only CPUs can run."""
    return backbone_name.removesuffix(".onnx") + ".cpu.onnx"


@dataclass(frozen=True)
class Bundle:
    """A bundle on disk, whose files are verified against the manifest when they are read."""

    directory: Path
    manifest: Manifest
    rebuildable: bool = False  # true for the default model, which is built if it has no manifest

    def get_verified_path(self, name: str) -> Path:
        """Return the path of the file `name`. Raises BundleError if it is missing or modified."""
        path = self.directory / name
        if name not in self.manifest.files or not path.is_file():
            problem = f"is incomplete: {name} is missing"
        elif hash_file(path) != self.manifest.files[name]:
            problem = f"is damaged: {name} has changed"
        else:
            return path
        if self.rebuildable and name in self.manifest.files:
            # Some graphs are first read in the middle of a job, which is too late to rebuild.
            (self.directory / MANIFEST).unlink(missing_ok=True)
            problem += "; run the command again, and it will be rebuilt"
        raise BundleError(f"the bundle {self.directory} {problem}")

    def read_file(self, name: str) -> bytes:
        """Return the verified content of the file `name`."""
        return self.get_verified_path(name).read_bytes()

    def read_contents(self) -> tuple[Manifest, dict[str, bytes]]:
        """Return the manifest and every file's content by name, as `write_bundle` takes them."""
        return self.manifest, {name: self.read_file(name) for name in self.manifest.files}

    def select_backbone_file(self, device: str, precision: str) -> str:
        """Return the primary backbone's graph for a device. Back ends derive FP16 from FP32."""
        if precision != "int8":
            return BACKBONE
        has_dynamic_int8 = device == "cpu" and CPU_BACKBONE in self.manifest.files
        return CPU_BACKBONE if has_dynamic_int8 else INT8_BACKBONE

    def list_secondary_graphs(self) -> list[str]:
        """Return the names of the image graphs that only some photos need, each once."""
        detector_graphs = [name for name in DETECTOR_GRAPHS if name in self.manifest.files]
        backbones = [stage.backbone for stage in self.manifest.stages[1:]]
        return list(dict.fromkeys([*detector_graphs, *backbones]))

    def load_vocabulary(self) -> Vocabulary:
        """Return the semantic tables, which are empty if the model does not use class names."""
        if VOCABULARY not in self.manifest.files:
            return Vocabulary()
        return Vocabulary.from_bytes(self.read_file(VOCABULARY))


def open_bundle(directory: PathLike) -> Bundle:
    """Read the manifest of a bundle of any released version. Raises BundleError."""
    directory = Path(directory)
    if not directory.exists():
        raise BundleError(f"{directory} does not exist")
    if not (directory / MANIFEST).is_file():
        raise BundleError(f"{directory} is not a model bundle: it has no {MANIFEST}")
    try:
        fields = json.loads((directory / MANIFEST).read_bytes())
        version = fields.pop("version")
        check_format(directory, fields.pop("format"), version, FORMAT, VERSION)
        manifest = parse_manifest(upgrade_manifest(fields, version))
        if any(Path(name).name != name for name in manifest.files):
            raise ValueError("it names a file outside the bundle")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise BundleError(f"{directory / MANIFEST} is not a valid manifest: {error}") from error
    return Bundle(directory, manifest)


def write_bundle(directory: Path, manifest: Manifest, files: Mapping[str, bytes]) -> Bundle:
    """Atomically replace `directory` with these files and a manifest that lists their digests."""
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    manifest = replace(manifest, files=digests)
    text = json.dumps({"format": FORMAT, "version": VERSION, **asdict(manifest)}, indent=2)
    with write_directory_atomically(directory) as temporary_directory:
        for name, content in {**files, MANIFEST: text.encode()}.items():
            with write_file_atomically(temporary_directory / name, overwrite=False) as stream:
                stream.write(content)
    return Bundle(directory, manifest)


def check_replaceable(directory: Path, *, overwrite: bool) -> None:
    """Raise if writing a bundle to `directory` would delete anything but an older bundle."""
    if not directory.exists() or (directory.is_dir() and not any(directory.iterdir())):
        return
    if not (directory / MANIFEST).is_file():
        raise FieldshotError(f"{directory} already exists and is not a bundle; choose another name")
    if not overwrite:
        raise FieldshotError(f"{directory} already exists; choose another name or use --overwrite")
    expected_names = {MANIFEST, ".DS_Store", *open_bundle(directory).manifest.files}
    if extra_names := sorted({path.name for path in directory.iterdir()} - expected_names):
        raise FieldshotError(
            f"will not replace {directory}: {extra_names[0]} is not part of the bundle"
        )
