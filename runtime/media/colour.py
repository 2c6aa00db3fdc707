"""Conversion of any pixel format and colour profile to 8-bit sRGB."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms


def to_8bit(image: Image.Image) -> Image.Image:
    """Convert `image` to opaque L, RGB or CMYK for resampling. Transparent areas become white."""
    if image.mode.startswith(("I", "F")):
        # Pillow's conversion clips instead of scaling, which turns a 16-bit photo white.
        values = np.nan_to_num(np.array(image, np.float32), copy=False, posinf=0, neginf=0)
        max_value = float(values.max())
        white_levels = (65535,) if image.mode.startswith("I;16") else (1, 255, 65535)
        # Processed float images can slightly exceed their nominal white level.
        white_level = next((level for level in white_levels if max_value <= 1.5 * level), max_value)
        values *= 255 / white_level
        return Image.fromarray(values.round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        foreground = image if image.mode == "RGBA" else image.convert("RGBA")
        composite = Image.new("RGB", image.size, "white")
        composite.paste(foreground, mask=foreground)
        return composite
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")


def to_srgb(image: Image.Image, icc_profile: bytes | None) -> Image.Image:
    """Convert `image` to sRGB, applying any `icc_profile` (Adobe RGB, Display P3, CMYK)."""
    if icc_profile and image.mode != "L":
        transform = _build_srgb_transform(icc_profile, image.mode)
        if transform:
            return transform.apply(image)
    return image.convert("RGB")


@lru_cache(maxsize=16)
def _build_srgb_transform(icc_profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from `icc_profile` to sRGB, or None if it is sRGB already or invalid."""
    try:
        source_profile = ImageCms.ImageCmsProfile(io.BytesIO(icc_profile))
        if "srgb" in ImageCms.getProfileDescription(source_profile).lower():
            return None
        return ImageCms.buildTransform(source_profile, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        # Image viewers also ignore a corrupt or mismatched profile.
        return None
