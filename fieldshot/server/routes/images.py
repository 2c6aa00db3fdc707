"""The routes that serve a project's photos, crops, video previews and support photos."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response

from fieldshot.outputs.thumbnails import encode_clip_webp, encode_crop_jpeg, encode_frame_jpeg
from fieldshot.runtime.base.errors import PhotoError
from fieldshot.runtime.media.formats.names import is_video
from fieldshot.runtime.support.enrollment import iter_support_frames
from fieldshot.server.parameters import BoxCoordinate, SafeInteger
from fieldshot.server.routes.dependencies import Session
from fieldshot.store.media.frames import locate_media_file, open_frame
from fieldshot.store.queries.app import get_absolute_path

_CROP_SIDE_PIXELS = 320
_THUMBNAIL_SIDE_PIXELS = 400
_CACHE_HEADERS = {"Cache-Control": "private, max-age=86400"}

router = APIRouter()


@router.get("/images/{media_id}")
def get_image(
    session: Session,
    media_id: SafeInteger,
    box: Annotated[list[BoxCoordinate], Query(default_factory=list, max_length=4)],
    frame: SafeInteger | None = None,
    crop: bool = False,
    max_side: Annotated[int, Query(ge=16, le=4096)] = 1280,
    brighten: bool = False,
    play: bool = False,
) -> Response:
    """Return a photo or a video frame as a JPEG without metadata.

    Args:
        box: the left, top, width and height to crop to, as fractions of the image's size.
        frame: the frame number, for a video.
        crop: whether to crop to `box`. Without a valid box, the result is a thumbnail.
        max_side: the length in pixels of the uncropped image's longer side.
        brighten: whether to brighten the result if it is dark.
        play: whether to return a video as an animated WebP.
    """
    with session.open_snapshot() as store:
        try:
            path = locate_media_file(store, media_id)
        except PhotoError as error:
            last_path = get_absolute_path(store, media_id) or f"photo {media_id}"
            raise PhotoError(f"cannot find {last_path}") from error
        source_frame = open_frame(store, media_id, frame)
    if play and is_video(path):
        return Response(encode_clip_webp(path), headers=_CACHE_HEADERS, media_type="image/webp")
    if crop and len(box) == 4 and min(box[2:]) > 0:
        left, top, width, height = box
        crop_box = left, top, width, height
        content = encode_crop_jpeg(source_frame, crop_box, _CROP_SIDE_PIXELS, brighten=brighten)
    else:
        side = _THUMBNAIL_SIDE_PIXELS if crop else max_side
        content = encode_frame_jpeg(source_frame, side, brighten=brighten)
    return Response(content, headers=_CACHE_HEADERS, media_type="image/jpeg")


@router.get("/examples/{index}")
def get_support_image(session: Session, index: SafeInteger) -> Response:
    """Return the photo at `index` in the project's support set as a JPEG."""
    heads = session.context and session.context.pipeline.heads
    photos = heads.embedded.photos[index : index + 1] if heads else ()
    if not photos:
        raise HTTPException(404, "The project has no such example.")
    (source_frame,) = iter_support_frames(photos)
    content = encode_crop_jpeg(source_frame, None, brighten=True)
    return Response(content, headers=_CACHE_HEADERS, media_type="image/jpeg")
