"""Change a voice's rate, pitch and formants, together or one at a time."""

import numpy as np
from scipy import ndimage, signal

from gmagen import audio

_GRAIN, _SEEK = 480, 160
_FRAMES = {"nperseg": 512, "noverlap": 384}
_HARMONIC_BINS = 4.0  # smoothing over this many hides the harmonics and leaves the formants
_LOG_GAIN_RANGE = (-4.6, 2.3)  # -40 to +20 dB: a larger boost would only raise noise


def change_speed(samples: np.ndarray, factor: float) -> np.ndarray:
    """Moves pitch, formants and rate together, as a smaller or larger speaker would."""
    return audio.resample(samples, round(audio.RATE_HZ * factor, -1), audio.RATE_HZ)


def change_tempo(samples: np.ndarray, factors: float | np.ndarray) -> np.ndarray:
    """Rate alone, by overlapping grains where their waveforms agree (WSOLA).

    Several factors apply at evenly spaced moments, which changes the rhythm.
    """
    hop, factors = _GRAIN // 2, np.atleast_1d(factors)
    old = np.linspace(0, len(samples), 64 * len(factors))
    slowness = 1 / np.interp(old[1:], np.linspace(0, len(samples), len(factors)), factors)
    new = np.append(0, np.cumsum(slowness * np.diff(old)))
    length = round(new[-1])
    padded = np.pad(samples, (_SEEK + hop, 4 * _GRAIN + _SEEK))
    window = np.hanning(_GRAIN + 1)[:-1].astype(np.float32)
    result = np.zeros(length + 2 * _GRAIN, np.float32)
    start, places = _SEEK, np.arange(0, length + hop, hop)
    for at, earliest in zip(places, np.interp(places, new, old).round().astype(int), strict=True):
        if at:
            natural = padded[start + hop : start + hop + _GRAIN]
            region = padded[earliest : earliest + 2 * _SEEK + _GRAIN]
            start = earliest + int(np.correlate(region, natural).argmax())
        result[at : at + _GRAIN] += window * padded[start : start + _GRAIN]
    return result[hop : hop + length]


def change_formants(samples: np.ndarray, factor: float) -> np.ndarray:
    """Stretch the spectrum's envelope, and leave the harmonics under it where they are."""
    spectrum = signal.stft(np.pad(samples, (0, _FRAMES["nperseg"])), **_FRAMES)[2]
    power = ndimage.gaussian_filter1d(abs(spectrum) ** 2, _HARMONIC_BINS, axis=0)
    envelope = ndimage.gaussian_filter1d(np.log(power + 1e-9) / 2, 1, axis=1)
    moved = ndimage.affine_transform(envelope, np.diag([1 / factor, 1]), order=1, mode="nearest")
    gains = np.exp((moved - envelope).clip(*_LOG_GAIN_RANGE))
    return signal.istft(spectrum * gains, **_FRAMES)[1][: len(samples)].astype(np.float32)


def reshape(
    samples: np.ndarray, pitch: float, formants: float, tempo: float | np.ndarray = 1.0
) -> np.ndarray:
    """Multiply each by its own factor."""
    samples = change_speed(change_tempo(samples, tempo / pitch), pitch)
    return change_formants(samples, formants / pitch)
