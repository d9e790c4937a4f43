"""Spectral views of a clip, which lead models to different mistakes. Each is [frames, bands]."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, signal

from gmagen.audio import RATE_HZ

HOP = 160
_WINDOW, _FFT = 400, 512
_BANDS, _CEPSTRA = 64, 20
_FLOOR_DB = -70.0  # below the clip's peak
_GAMMATONE_HZ, _GAMMATONE_TAPS = (80, 7000), 512
_ERB_OFFSET_HZ = 228.8
_CQT_LOWEST_HZ, _CQT_PER_OCTAVE, _CQT_OCTAVES = 110, 10, 6
_WAVELET, _WAVELET_LEVELS = "db10", 5  # 32 bands of 250 Hz
_DELAY_ALPHA, _DELAY_GAMMA, _DELAY_LIFTER = 0.4, 0.9, 30


def _decibels(power: np.ndarray) -> np.ndarray:
    levels = 10 * np.log10(power + 1e-12)
    return levels.clip(levels.max() + _FLOOR_DB)


def _frames(samples: np.ndarray, window: int = _WINDOW, hop: int = HOP) -> np.ndarray:
    """Centred on every `hop`th value of the last axis."""
    padding = [(0, 0)] * (samples.ndim - 1) + [(window // 2, window // 2)]
    return sliding_window_view(np.pad(samples, padding), window, -1)[..., ::hop, :]


def mel(samples: np.ndarray) -> np.ndarray:
    from transformers.audio_utils import mel_filter_bank  # librosa takes seconds to import

    bank = mel_filter_bank(_FFT // 2 + 1, _BANDS, 0, RATE_HZ / 2, RATE_HZ, "slaney", "slaney")
    spectrum = fft.rfft(_frames(samples) * np.hanning(_WINDOW).astype(np.float32), _FFT)
    return _decibels(abs(spectrum) ** 2 @ bank.astype(np.float32))


def mfcc(samples: np.ndarray) -> np.ndarray:
    return fft.dct(mel(samples), norm="ortho")[:, :_CEPSTRA]


def group_delay(samples: np.ndarray) -> np.ndarray:
    """The modified group delay (Murthy and Gadde, 2003), with every fourth bin's mean.

    It divides by a smoothed spectrum, as zeros in the true one would drown the resonances.
    """
    frames = _frames(samples) * np.hamming(_WINDOW)
    plain, ramped = fft.rfft(frames, _FFT), fft.rfft(frames * np.arange(_WINDOW), _FFT)
    cepstrum = fft.irfft(np.log(abs(plain) + 1e-6))
    cepstrum[:, _DELAY_LIFTER : 1 - _DELAY_LIFTER] = 0
    delay = (plain * ramped.conj()).real / np.exp(2 * _DELAY_GAMMA * fft.rfft(cepstrum).real)
    squeezed = np.sign(delay) * abs(delay) ** _DELAY_ALPHA
    return squeezed[:, :-1].reshape(len(frames), _BANDS, -1).mean(-1)


def gammatone_centres_hz() -> np.ndarray:
    """Evenly spaced on the ERB scale."""
    lowest, highest = (hz + _ERB_OFFSET_HZ for hz in _GAMMATONE_HZ)
    return np.geomspace(lowest, highest, _BANDS // 2) - _ERB_OFFSET_HZ


def gammatone(samples: np.ndarray) -> np.ndarray:
    taps = [
        signal.gammatone(hz, "fir", numtaps=_GAMMATONE_TAPS, fs=RATE_HZ)[0]
        for hz in gammatone_centres_hz()
    ]
    bands = signal.oaconvolve(samples[None], np.array(taps, np.float32), axes=1)
    return _decibels(_frames(bands[:, : len(samples)] ** 2).mean(-1).T)


def constant_q(samples: np.ndarray) -> np.ndarray:
    import librosa

    spectrum = librosa.cqt(
        np.pad(samples, (0, RATE_HZ)),  # or the lowest octave is too short for its filters
        sr=RATE_HZ,
        hop_length=HOP,
        fmin=_CQT_LOWEST_HZ,
        n_bins=_CQT_PER_OCTAVE * _CQT_OCTAVES,
        bins_per_octave=_CQT_PER_OCTAVE,
    )
    return _decibels(abs(spectrum.T[: len(samples) // HOP + 1]) ** 2)


def wavelet_packets(samples: np.ndarray) -> np.ndarray:
    import pywt

    tree = pywt.WaveletPacket(samples, _WAVELET, "periodization", maxlevel=_WAVELET_LEVELS)
    bands = np.stack([node.data for node in tree.get_level(_WAVELET_LEVELS, "freq")])
    window, hop = _WINDOW >> _WAVELET_LEVELS, HOP >> _WAVELET_LEVELS
    return _decibels(_frames(bands**2, window, hop).mean(-1).T)
