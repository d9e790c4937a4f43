"""Each spectral view, on signals whose answer is known."""

import numpy as np
import pytest
import torch
from scipy import signal

from gmagen import config
from gmagen.audio import RATE_HZ
from gmagen.speech import spectra
from gmagen.tokens.views import load_view

TIME_S = np.arange(RATE_HZ) / RATE_HZ


def tone(hz):
    return np.sin(2 * np.pi * hz * TIME_S).astype(np.float32)


def peak_band(bands):
    return int(bands[20:-20].mean(0).argmax())


@pytest.mark.parametrize("hz", [440, 880, 3520])
def test_a_tone_peaks_in_its_own_band(hz):
    import librosa

    assert peak_band(spectra.constant_q(tone(hz))) == round(10 * np.log2(hz / 110))
    assert peak_band(spectra.wavelet_packets(tone(hz))) == hz // 250
    assert (
        peak_band(spectra.gammatone(tone(hz))) == abs(spectra.gammatone_centres_hz() - hz).argmin()
    )
    centres_hz = librosa.mel_frequencies(66, fmax=RATE_HZ / 2)[1:-1]
    assert abs(peak_band(spectra.mel(tone(hz))) - abs(centres_hz - hz).argmin()) <= 1


def test_a_gain_moves_only_the_first_cepstrum(speech):
    change = spectra.mfcc(10 * speech) - spectra.mfcc(speech)
    assert change[:, 0] == pytest.approx(20 * 64**0.5, abs=0.05)
    assert abs(change[:, 1:]).max() < 0.05


@pytest.mark.parametrize("hz", [690, 2190])
def test_group_delay_peaks_at_a_resonance(hz):
    pulses = (np.arange(RATE_HZ) % 160 == 0).astype(float)
    ringing = signal.lfilter([1], [1, -1.94 * np.cos(2 * np.pi * hz / RATE_HZ), 0.97**2], pulses)
    assert abs(peak_band(spectra.group_delay(ringing)) - hz // 125) <= 1


def test_group_delay_of_a_click_is_its_place_in_the_frame():
    click = np.zeros(RATE_HZ)
    click[50 * spectra.HOP + 60] = 1
    window = np.hamming(400)[260]
    assert spectra.group_delay(click)[50] == pytest.approx((260 * window**0.2) ** 0.4, rel=0.01)


@pytest.mark.parametrize("name", config.VIEWS[1:])
def test_a_view_keeps_time_and_ignores_level(name):
    view = load_view(name, torch.device("cpu"))
    noise = np.random.default_rng(0).normal(0, 1, RATE_HZ).astype(np.float32)
    burst = noise * np.where((TIME_S > 0.5) & (TIME_S < 0.7), 0.1, 1e-4).astype(np.float32)
    frames = view.of(burst).float()
    assert abs(len(frames) - view.rate_hz) <= 1
    assert 23 <= int(frames.abs().mean(1).argmax()) <= 36
    assert (view.of(4 * burst) - frames).abs().max() < 0.1
    assert view.of(burst[:1600]).isfinite().all()
