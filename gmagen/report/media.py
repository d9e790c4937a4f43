"""Audio and spectrograms as data URIs."""

import base64
import io

import numpy as np
import soundfile
from PIL import Image, ImageOps

from gmagen.audio import RATE_HZ

# 40 kbit/s: the lowest rate whose frames hold the header that lets a player skip the encoder's
# delay. Without that, spans would be heard 70 ms off.
_MP3_COMPRESSION = 0.79
_MP3_BYTES_PER_SECOND, _MP3_PADDING_BYTES = 5000, 1000
_WINDOW, _HOP, _MAX_COLUMNS = 256, 96, 1000
_RANGE_DB = 65
_JPEG_QUALITY = 45


def sound(samples: np.ndarray) -> str:
    """MP3, as every browser plays it."""
    buffer = io.BytesIO()
    soundfile.write(
        buffer,
        samples / max(1, abs(samples).max()),
        RATE_HZ,
        format="MP3",
        bitrate_mode="CONSTANT",
        compression_level=_MP3_COMPRESSION,
    )
    return _uri("audio/mpeg", buffer)


def sound_bytes(seconds: float) -> float:
    """At most how long `sound` is."""
    return (seconds * _MP3_BYTES_PER_SECOND + _MP3_PADDING_BYTES) * 4 / 3


def spectrogram(samples: np.ndarray) -> str:
    """Pre-emphasised, on a linear scale up to half the rate, and relative to its own peak."""
    emphasised = np.pad(samples[1:] - 0.97 * samples[:-1], _WINDOW // 2)
    hop = max(_HOP, len(samples) // _MAX_COLUMNS)
    frames = np.lib.stride_tricks.sliding_window_view(emphasised, _WINDOW)[hop // 2 :: hop]
    levels_db = 20 * np.log10(abs(np.fft.rfft(frames * np.hanning(_WINDOW)))[:, 1:] + 1e-7)
    loudness = (1 + (levels_db - max(levels_db.max(), -_RANGE_DB)) / _RANGE_DB).clip(0, 1)
    grey = Image.fromarray((255 * loudness.T[::-1]).astype(np.uint8))
    picture = ImageOps.colorize(grey, "#0b0820", "#fff3b0", mid="#b5367a", midpoint=140)
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=_JPEG_QUALITY, optimize=True)
    return _uri("image/jpeg", buffer)


def _uri(kind: str, buffer: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
