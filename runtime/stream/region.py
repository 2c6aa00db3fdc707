"""The region of interest in a camera's frame."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from PIL import Image

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.types import Box, Detection, Prediction

_MIN_SIDE_FRACTION = 0.02
BoxedT = TypeVar("BoxedT", Prediction, Detection)


@dataclass(frozen=True)
class Region:
    """A rectangle in fractions of the upright frame. The default is the full frame."""

    left: float = 0
    top: float = 0
    width: float = 1
    height: float = 1

    @staticmethod
    def parse(value: str | Sequence[float] | None) -> "Region":
        """Parse "left,top,width,height" or four numbers. None gives the full frame.

        Raises:
            FieldshotError: The value is malformed, too small, or extends outside the frame.
        """
        if value is None:
            return Region()
        try:
            left, top, width, height = map(
                float, value.split(",") if isinstance(value, str) else value
            )
        except (ValueError, TypeError):
            left = top = width = height = math.nan
        if not all(
            start >= 0 and size >= _MIN_SIDE_FRACTION and start + size < 1.001
            for start, size in ((left, width), (top, height))
        ):
            raise FieldshotError(
                "region must be left,top,width,height in shares of the view, such as "
                f"0.5,0,0.5,1 for its right half, not {value}"
            )
        return Region(left, top, min(width, 1 - left), min(height, 1 - top))

    def to_pixel_bounds(self, width: int, height: int) -> tuple[float, float, float, float]:
        """Return the region's (left, top, right, bottom) in an image of `width` x `height`."""
        right, bottom = min(self.left + self.width, 1), min(self.top + self.height, 1)
        return self.left * width, self.top * height, right * width, bottom * height

    def crop_image(self, image: Image.Image) -> Image.Image:
        """Return the part of the full-frame `image` that is inside the region."""
        return image if self == Region() else image.crop(self.to_pixel_bounds(*image.size))

    def map_to_full_frame(self, prediction: Prediction) -> Prediction:
        """Return `prediction` with its boxes converted from region to full-frame coordinates."""
        if self == Region():
            return prediction
        detections = prediction.detections and tuple(map(self._map_box, prediction.detections))
        return replace(self._map_box(prediction), detections=detections)

    def _map_box(self, record: BoxedT) -> BoxedT:
        if not record.box:
            return record
        left, top, width, height = record.box
        box: Box = (
            round(self.left + left * self.width, 4),
            round(self.top + top * self.height, 4),
            round(width * self.width, 4),
            round(height * self.height, 4),
        )
        return replace(record, box=box)
