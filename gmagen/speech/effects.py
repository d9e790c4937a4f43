"""Signal effects. Synthesis and the classical baseline share them, so that neither has an edge."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gmagen import audio
from gmagen.speech.reshape import change_speed, change_tempo, reshape
from gmagen.speech.voice import BANDS, equalise

_MAX_LOG_SPEED = 0.1
_MAX_LOG_TEMPO = 0.1
_MAX_LOG_PITCH, _MAX_LOG_FORMANTS = 0.3, 0.12
_LOG_RHYTHM_SPREAD, _RHYTHM_POINTS = 0.25, 6
_CHANNEL_DB = 4.0
_SNR_RANGE_DB = (30.0, 60.0)
_MAX_MASK = audio.RATE_HZ // 10


@dataclass(frozen=True)
class Effects:
    strength: float
    # A corpus with no slots has nothing new to say, so its voices must differ far more. It is
    # decided for a whole corpus, or the effects would give away which clips have slots.
    new_voices: bool

    def apply(self, samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A random pitch, rate, channel and background noise."""
        if not self.strength:
            return samples
        if not self.new_voices:
            return _perturb(samples, rng, self.strength)
        amount = min(self.strength, 1.0)  # Any further, and the words go too.
        pitch, formants = np.exp(
            amount * rng.uniform(-1, 1, 2) * (_MAX_LOG_PITCH, _MAX_LOG_FORMANTS)
        )
        rhythm = np.exp(amount * _LOG_RHYTHM_SPREAD * rng.normal(size=_RHYTHM_POINTS).clip(-2, 2))
        return _perturb(reshape(samples, pitch, formants, rhythm), rng, self.strength)

    def classical(self, samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """All that `apply` does, with a separate change of rate and SpecAugment on top."""
        if not self.new_voices:
            samples = change_tempo(samples, np.exp(rng.uniform(-1, 1) * _MAX_LOG_TEMPO))
        return _mask(Effects(max(self.strength, 1.0), self.new_voices).apply(samples, rng), rng)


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


def _perturb(samples: np.ndarray, rng: np.random.Generator, strength: float) -> np.ndarray:
    # Pitch and rate move together: parting them needs `change_tempo`, which blurs words.
    samples = change_speed(samples, np.exp(strength * rng.uniform(-1, 1) * _MAX_LOG_SPEED))
    samples = equalise(samples, _smooth_gains_db(rng, strength * _CHANNEL_DB))
    return add_noise(samples, rng.uniform(*_SNR_RANGE_DB) - 20 * np.log10(strength), rng)


def add_noise(samples: np.ndarray, snr_db: float, rng: np.random.Generator) -> np.ndarray:
    """Steady noise of a random colour, between white and pink."""
    colour_db = _smooth_gains_db(rng, _CHANNEL_DB) - np.linspace(0, rng.uniform(0, 25), BANDS)
    noise = equalise(rng.standard_normal(len(samples), np.float32), colour_db)
    return _mixed(samples, noise, snr_db)


def add_babble(
    samples: np.ndarray, talkers: Iterable[np.ndarray], snr_db: float, rng: np.random.Generator
) -> np.ndarray:
    """Other clips at once, each played backwards so that it adds no word to the label."""
    voices = [np.resize(np.roll(x[::-1], rng.integers(len(x))), len(samples)) for x in talkers]
    return _mixed(samples, np.sum(voices, 0), snr_db)


def _mixed(samples: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
    level = audio.speech_level(samples) * 10 ** (-snr_db / 20)
    return samples + noise * np.float32(level / noise.std()) if noise.std() else samples
