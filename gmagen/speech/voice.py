"""What makes a recording sound like one speaker on one microphone, and moving audio towards it."""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from gmagen.audio import RATE_HZ

BANDS = 24
_WINDOW, _HOP = 640, 160
_FFT_STEP = 1024  # so that lengths recur, and their plans are reused
_PITCH_RANGE_HZ = (65, 400)
_UNVOICED_LOG_PITCH = float(np.log(150))


def _mel(hz: np.ndarray) -> np.ndarray:
    return np.log1p(hz / 700)


@lru_cache(256)
def _band_positions(bins: int) -> np.ndarray:
    """Where each FFT bin lies among the mel bands, from 0 to BANDS - 1."""
    mels = _mel(np.linspace(0, RATE_HZ / 2, bins))
    return mels / mels[-1] * (BANDS - 1)


def _power(samples: np.ndarray) -> np.ndarray:
    """[frames, bins]. Zero-padded to twice the window, so that it also gives autocorrelations."""
    windows = sliding_window_view(np.pad(samples, _WINDOW // 2), _WINDOW)[::_HOP]
    return np.abs(fft.rfft(windows * np.hanning(_WINDOW).astype(np.float32), 2 * _WINDOW)) ** 2


def _bands_db(power: np.ndarray) -> np.ndarray:
    triangles = (1 - abs(_band_positions(power.shape[-1])[:, None] - np.arange(BANDS))).clip(0)
    return 10 * np.log10(power @ (triangles / triangles.sum(0)).astype(np.float32) + 1e-10)


def spectrogram_db(samples: np.ndarray) -> np.ndarray:
    """[frames, BANDS], at 100 frames a second."""
    return _bands_db(_power(samples))


def _loud_frames(samples: np.ndarray) -> np.ndarray:
    power = _power(samples)
    energy = power.sum(axis=1)
    return power[energy >= energy.max() * 0.01]


def measure(samples: np.ndarray) -> np.ndarray:
    """A voice: the long-term level of each band in dB, then the log of the pitch in Hz."""
    # Averaging in dB keeps a few loud vowels or fricatives from deciding the shape.
    envelope = _bands_db(_loud_frames(samples)).mean(axis=0)
    return np.append(envelope, log_pitch(samples, _UNVOICED_LOG_PITCH)).astype(np.float32)


def log_pitch(samples: np.ndarray, otherwise: float) -> float:
    """The log of the median pitch in Hz, or `otherwise` if nothing is voiced."""
    power = _loud_frames(samples)
    shortest, longest = RATE_HZ // _PITCH_RANGE_HZ[1], RATE_HZ // _PITCH_RANGE_HZ[0]
    # The square root flattens formants, which would otherwise pass for the pitch.
    correlation = fft.irfft(np.sqrt(power))
    strength = correlation[:, shortest:longest] / (correlation[:, :1] + 1e-12)
    lags = shortest + strength.argmax(axis=1)[strength.max(axis=1) > 0.25]
    return float(np.log(RATE_HZ / np.median(lags))) if len(lags) else otherwise


def equalise(samples: np.ndarray, gains_db: np.ndarray) -> np.ndarray:
    """Apply a gain to each band, with no delay."""
    size = -(-(len(samples) + _WINDOW) // _FFT_STEP) * _FFT_STEP
    size = fft.next_fast_len(size, real=True)
    gains = np.interp(_band_positions(size // 2 + 1), np.arange(BANDS), 10 ** (gains_db / 20))
    return fft.irfft(fft.rfft(samples, size) * gains.astype(np.float32), size)[: len(samples)]
