"""Code that is specific to one file format or one camera manufacturer."""

import struct

# The exceptions that reading corrupt EXIF or TIFF tags through Pillow can raise.
CORRUPT_TAG_ERRORS = (
    SyntaxError,
    ValueError,
    TypeError,
    KeyError,
    OSError,
    ZeroDivisionError,
    struct.error,
)
