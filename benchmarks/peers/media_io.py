"""Input decoding and JSON output for all the peer scripts."""

import io
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from PIL import Image

_SAMPLED_FRAMES_PER_SECOND = 2
_VIDEO_FRAME_HEIGHT = 224


def decode_file(path: Path) -> Iterator[Image.Image]:
    """Yield a photo, the preview of a raw file, or two frames for each second of a clip."""
    if path.suffix == ".mp4":
        import av

        with av.open(str(path)) as container:
            stream = container.streams.video[0]
            stream.thread_type = "AUTO"
            stride = round((stream.average_rate or 30) / _SAMPLED_FRAMES_PER_SECOND)
            for frame_index, frame in enumerate(container.decode(stream)):
                if frame_index % stride == 0:
                    width = _VIDEO_FRAME_HEIGHT * frame.width // frame.height
                    yield Image.fromarray(
                        frame.to_ndarray(width=width, height=_VIDEO_FRAME_HEIGHT, format="rgb24")
                    )
    elif path.suffix == ".dng":
        import rawpy

        with rawpy.imread(str(path)) as raw:
            yield Image.open(io.BytesIO(raw.extract_thumb().data)).convert("RGB")
    else:
        if path.suffix == ".heic":
            import pillow_heif

            pillow_heif.register_heif_opener()
        yield Image.open(path).convert("RGB")


def decode_files(paths: Iterable[Path]) -> Iterator[Image.Image]:
    """Yield the images of all the files, in order."""
    return (image for path in paths for image in decode_file(path))


def print_predictions(paths: Sequence[Path], labels: Sequence[object]) -> None:
    """Print a JSON row for each label. Every path must have the same number of labels."""
    for index, label in enumerate(labels):
        path = paths[index * len(paths) // len(labels)]
        print(json.dumps({"path": str(path), "label": str(label)}))
