"""Read, resample, trim and write audio. In memory it is always 16 kHz mono float32."""

import io
import re
from pathlib import Path

import numpy as np
import soundfile
import soxr

from gmagen.errors import GmagenError

RATE_HZ = 16_000
MIN_CLIP_S = 0.1
MAX_CLIP_S = 60.0
SILENCE_DBFS = -70.0
WINDOW_S = 0.02
SPEECH_LEVEL = 0.08  # RMS that clips are brought to, so that pieces of different ones match

_WINDOW = int(WINDOW_S * RATE_HZ)
_SPEECH_RANGE_DB = 35.0
_NOISE_MARGIN_DB = 6.0
_TRIM_MARGIN_S = 0.12
# libsndfile reads a truncated WAV as far as it goes, and only says so in its log.
_SHORT_WAV = re.compile(r"^data : (\d+) \(should be", re.MULTILINE)
_STREAMED_WAV_BYTES = 1 << 30  # A WAV written to a pipe claims a huge length instead of its own.


def read(path: Path) -> np.ndarray:
    try:
        if not path.is_file():
            raise GmagenError(f"{path} does not exist")
        with soundfile.SoundFile(path) as file:
            seconds = file.frames / file.samplerate
            if not MIN_CLIP_S <= seconds <= MAX_CLIP_S:
                raise GmagenError(
                    f"{path} lasts {seconds:.2f} s, outside {MIN_CLIP_S} to {MAX_CLIP_S:g} s"
                )
            promised = _SHORT_WAV.search(file.extra_info)
            if promised and int(promised[1]) < _STREAMED_WAV_BYTES:
                raise GmagenError(f"{path} is cut short: it holds less audio than its header says")
            samples, rate_hz = file.read(dtype="float32", always_2d=True), file.samplerate
    except (soundfile.SoundFileError, OSError) as error:
        reason = getattr(error, "error_string", error)
        raise GmagenError(f"{path} is not readable audio ({reason})") from error
    if not np.isfinite(samples).all():
        raise GmagenError(f"{path} holds samples that are not finite numbers")
    return resample(samples.mean(axis=1), rate_hz, RATE_HZ)


def resample(samples: np.ndarray, from_hz: float, to_hz: float) -> np.ndarray:
    return samples if from_hz == to_hz else soxr.resample(samples, from_hz, to_hz)


def wav_bytes(samples: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    soundfile.write(buffer, samples.clip(-1, 1), RATE_HZ, format="WAV", subtype="PCM_16")
    return buffer.getvalue()


def levels_db(samples: np.ndarray) -> np.ndarray:
    """The level of each window. Variance, so that a DC offset does not count as sound."""
    windows = samples[: len(samples) // _WINDOW * _WINDOW].reshape(-1, _WINDOW)
    return 10 * np.log10(windows.var(axis=1) + 1e-12)


def is_silent(samples: np.ndarray) -> bool:
    return bool(levels_db(samples).max() < SILENCE_DBFS)


def speech_level(samples: np.ndarray) -> float:
    """RMS of the loud windows, which pauses do not lower."""
    levels = levels_db(samples)
    return float(np.sqrt(np.mean(10 ** (levels[levels >= levels.max() - 20] / 10))))


def trim(samples: np.ndarray) -> np.ndarray:
    """Drop leading and trailing silence or steady noise, keeping a margin for soft consonants."""
    levels = levels_db(samples)
    peak, floor = levels.max(), np.percentile(levels, 5)
    # The cap protects clips with no silence at all, whose "floor" is quiet speech.
    threshold = min(max(peak - _SPEECH_RANGE_DB, floor + _NOISE_MARGIN_DB), peak - 20)
    loud = np.flatnonzero(levels > threshold)
    margin = int(_TRIM_MARGIN_S * RATE_HZ)
    return samples[max(loud[0] * _WINDOW - margin, 0) : (loud[-1] + 1) * _WINDOW + margin]


def read_speech(path: Path) -> np.ndarray:
    return speech_of(read(path))


def speech_of(samples: np.ndarray) -> np.ndarray:
    """A clip as every model gets it: trimmed, and at one level."""
    samples = trim(samples)
    return (samples - samples.mean()) * (SPEECH_LEVEL / speech_level(samples))
