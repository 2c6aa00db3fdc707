"""A fake network camera on loopback, which sends a scripted sequence of frames and faults."""

import io
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import av
import numpy as np
from PIL import Image

# The script item at which the camera closes the connection.
DISCONNECT = b""
_NOISE_STD_LEVELS = 3


def generate_noisy_frames(image: Image.Image, frame_count: int) -> list[Image.Image]:
    """Return `frame_count` copies of `image`, each with different Gaussian sensor noise."""
    rng, pixels = np.random.default_rng(0), np.asarray(image)
    frames = []
    for _ in range(frame_count):
        noise = _NOISE_STD_LEVELS * rng.standard_normal((*pixels.shape[:2], 1), np.float32)
        frames.append(Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)))
    return frames


def encode_mjpeg_part(image: Image.Image, *, truncated: bool = False) -> bytes:
    """Encode `image` as a part of a multipart MJPEG stream, cut to half if `truncated`."""
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=80)
    jpeg = stream.getvalue()
    if truncated:
        jpeg = jpeg[: len(jpeg) // 2]
    header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
    return header.encode() + jpeg + b"\r\n"


def encode_h264_parts(images: Iterable[Image.Image], rate: int) -> list[bytes]:
    """Encode `images` as an MPEG transport stream, and return the bytes of each frame.

    The stream is H.264 at `rate` frames a second and 2 Mbit/s, with a key frame every 2 s.
    """
    stream = io.BytesIO()
    offsets = [0]
    with av.open(stream, "w", format="mpegts", options={"flush_packets": "1"}) as container:
        video = container.add_stream("libx264", rate, {"tune": "zerolatency", "preset": "veryfast"})
        encoder = video.codec_context
        encoder.bit_rate, encoder.gop_size, encoder.pix_fmt = 2 * 10**6, 2 * rate, "yuv420p"
        for image in images:
            if not encoder.is_open:
                encoder.width, encoder.height = image.size
            container.mux(video.encode(av.VideoFrame.from_ndarray(np.asarray(image), "rgb24")))
            offsets.append(stream.tell())
    content = stream.getvalue()
    return [content[start:end] for start, end in pairwise(offsets) if end > start]


@contextmanager
def serve_fake_camera(
    script: Iterable[bytes], rate: float
) -> Iterator[tuple[str, threading.Event]]:
    """Serve the items of `script` over HTTP, at `rate` items a second.

    Yields the stream's URL, and an event that is set at the end of the script. Each connection
    resumes where the previous one stopped.
    """
    parts, finished = iter(script), threading.Event()

    class StreamHandler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.end_headers()
            deadline = time.monotonic()
            with suppress(ConnectionError):
                for part in parts:
                    if part == DISCONNECT:
                        return
                    self.wfile.write(part)
                    deadline += 1 / rate
                    time.sleep(max(deadline - time.monotonic(), 0))
                finished.set()

        def log_message(self, *_: object) -> None:
            """Suppress the access log."""

    with ThreadingHTTPServer(("127.0.0.1", 0), StreamHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/stream", finished
        finally:
            server.shutdown()
