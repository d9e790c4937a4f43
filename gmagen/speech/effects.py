"""Signal effects. Synthesis and the classical baseline share them, so that neither has an edge."""

import numpy as np

from gmagen import audio
from gmagen.records import Label
from gmagen.speech.voice import BANDS, equalise

_MAX_LOG_SPEED = 0.1
_MAX_LOG_TEMPO = 0.1
_CHANNEL_DB = 4.0
_SNR_RANGE_DB = (30.0, 60.0)
_MAX_MASK = audio.RATE_HZ // 10
_GRAIN, _SEEK = 480, 160


def change_speed(samples: np.ndarray, factor: float) -> np.ndarray:
    """Moves pitch, formants and rate together, as a smaller or larger speaker would."""
    return audio.resample(samples, round(audio.RATE_HZ * factor, -1), audio.RATE_HZ)


def change_tempo(samples: np.ndarray, factor: float) -> np.ndarray:
    """Rate alone, by overlapping grains where their waveforms agree (WSOLA)."""
    hop, length = _GRAIN // 2, round(len(samples) / factor)
    padded = np.pad(samples, (_SEEK + hop, 4 * _GRAIN + _SEEK))
    window = np.hanning(_GRAIN + 1)[:-1].astype(np.float32)
    result = np.zeros(length + 2 * _GRAIN, np.float32)
    start = _SEEK
    for at in range(0, length + hop, hop):
        if at:
            earliest = round(at * factor)
            natural = padded[start + hop : start + hop + _GRAIN]
            region = padded[earliest : earliest + 2 * _SEEK + _GRAIN]
            start = earliest + int(np.correlate(region, natural).argmax())
        result[at : at + _GRAIN] += window * padded[start : start + _GRAIN]
    return result[hop : hop + length]


def _smooth_gains_db(rng: np.random.Generator, spread_db: float) -> np.ndarray:
    return np.interp(np.linspace(0, 5, BANDS), np.arange(6), rng.normal(0, spread_db, 6))


def _mask(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """SpecAugment on the waveform, as the encoder takes no spectrogram: a band and a moment go."""
    gains_db, band = np.zeros(BANDS), rng.integers(BANDS)
    gains_db[band : band + rng.integers(4)] = -40
    samples = equalise(samples, gains_db)
    start = rng.integers(len(samples))
    samples[start : start + rng.integers(min(_MAX_MASK, len(samples) // 10) + 1)] = 0
    return samples


def strength_for(label: Label, setting: float) -> float:
    """A clip with no slots has nothing new to say, so its voice must differ more."""
    return setting if label.slots else 2 * setting


def perturb(samples: np.ndarray, rng: np.random.Generator, strength: float) -> np.ndarray:
    """A random pitch, rate, channel and background noise."""
    if not strength:
        return samples
    # Pitch and rate move together: parting them needs `change_tempo`, which blurs words.
    samples = change_speed(samples, np.exp(strength * rng.uniform(-1, 1) * _MAX_LOG_SPEED))
    samples = equalise(samples, _smooth_gains_db(rng, strength * _CHANNEL_DB))
    colour_db = _smooth_gains_db(rng, _CHANNEL_DB) - np.linspace(0, rng.uniform(0, 25), BANDS)
    noise = equalise(rng.standard_normal(len(samples), np.float32), colour_db)
    level = strength * audio.speech_level(samples) * 10 ** (-rng.uniform(*_SNR_RANGE_DB) / 20)
    return samples + noise * np.float32(level / noise.std())


def classical(samples: np.ndarray, rng: np.random.Generator, strength: float) -> np.ndarray:
    """All that `perturb` does, with a separate change of rate and SpecAugment on top."""
    samples = change_tempo(samples, np.exp(rng.uniform(-1, 1) * _MAX_LOG_TEMPO))
    return _mask(perturb(samples, rng, max(strength, 1.0)), rng)
