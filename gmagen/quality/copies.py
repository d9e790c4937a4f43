"""Notice a clip that is one real recording over again."""

import numpy as np
from scipy import fft

from gmagen import audio
from gmagen.speech.voice import spectrogram_db

_STEPS = 48
_RANGE_DB = 50.0
_SAME_WAVEFORM = 0.95


def fingerprint(samples: np.ndarray) -> np.ndarray:
    """How the spectrum moves through a trimmed clip, whatever its level, channel and tempo."""
    bands = spectrogram_db(samples / audio.speech_level(samples))
    bands = bands.clip(bands.max() - _RANGE_DB)
    stretched = bands[np.linspace(0, len(bands) - 1, _STEPS * 16).round().astype(int)]
    steps = stretched.reshape(_STEPS, 16, -1).mean(axis=1)
    # The loudness contour goes too: any two takes of a short word share it.
    steps = steps - steps.mean(axis=0)
    shape = (steps - steps.mean(axis=1, keepdims=True)).ravel()
    return (shape / (np.linalg.norm(shape) + 1e-9)).astype(np.float32)


def is_same_recording(first: np.ndarray, second: np.ndarray) -> bool:
    """Waveforms line up after re-encoding or a change of level, but not between two takes."""
    size = len(first) + len(second)
    correlation = fft.irfft(fft.rfft(first, size) * fft.rfft(second, size).conj())
    scale = np.linalg.norm(first) * np.linalg.norm(second)
    return bool(abs(correlation).max() > _SAME_WAVEFORM * scale)
