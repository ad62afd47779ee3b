"""Which colour space a JPEG stream is in, where the file around it says RGB."""

import simplejpeg

# Adobe's marker, which tells libjpeg that the samples are RGB. It would take them for YCbCr.
STORED_AS_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


def is_ycbcr(stream: bytes) -> bool:
    """Whether the stream itself says so: by a JFIF or Adobe marker, or by subsampled colour.

    Converters such as Bio-Formats encode tiles as YCbCr and leave the tag at RGB.
    """
    *_, space, sampling = simplejpeg.decode_jpeg_header(stream[:2] + STORED_AS_RGB + stream[2:])
    return bool(space == "YCbCr" or sampling != "444")
