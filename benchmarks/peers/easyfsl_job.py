"""A baseline script with easyfsl: SimpleShot on DINOv2-small at 224 px, on a GPU if available.

Usage: easyfsl_job.py SUPPORT QUERY
Prints one JSON row for each query photo.
"""

import sys
from pathlib import Path
from typing import Any

import timm
import torch
from easyfsl.methods import SimpleShot
from timm.data.transforms_factory import create_transform
from torch.utils.data import DataLoader

from benchmarks.peers.media_io import decode_files, print_predictions

DINOV2 = "vit_small_patch14_dinov2.lvd142m"
MOBILENET = "mobilenetv3_large_100.ra_in1k"
BATCH_SIZE = 8
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TRANSFORM = create_transform(224, interpolation="bicubic", crop_pct=1.0)


def load_backbone(name: str) -> torch.nn.Module:
    """Load the pretrained timm model `name` as a feature extractor, in evaluation mode."""
    options: dict[str, Any] = {"img_size": 224} if "dinov2" in name else {}
    backbone: torch.nn.Module = timm.create_model(name, pretrained=True, num_classes=0, **options)
    return backbone.eval()


def load_batch(paths: list[Path]) -> torch.Tensor:
    """Decode the files into a normalized (images, 3, 224, 224) tensor."""
    return torch.stack(list(map(TRANSFORM, decode_files(paths))))


@torch.inference_mode()
def embed_directory(backbone: torch.nn.Module, directory: Path) -> tuple[list[Path], torch.Tensor]:
    """Return the file paths and their (images, width) features. A worker process prefetches."""
    paths = sorted(directory.glob("*/*"))
    batches = DataLoader(paths, batch_size=BATCH_SIZE, num_workers=1, collate_fn=load_batch)  # type: ignore[arg-type,var-annotated]
    return paths, torch.cat([backbone(images.to(DEVICE)) for images in batches]).cpu()


def main(support_directory: Path, query_directory: Path) -> None:
    """Classify the files in the subdirectories of `query_directory`."""
    backbone = load_backbone(DINOV2).to(DEVICE)
    support_paths, support_features = embed_directory(backbone, support_directory)
    labels = sorted({path.parent.name for path in support_paths})
    support_classes = torch.tensor([labels.index(path.parent.name) for path in support_paths])
    classifier = SimpleShot(feature_centering=support_features.mean(dim=0))
    classifier.process_support_set(support_features, support_classes)
    query_paths, query_features = embed_directory(backbone, query_directory)
    predicted_classes = classifier(query_features).argmax(dim=1)
    print_predictions(query_paths, [labels[index] for index in predicted_classes])


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
