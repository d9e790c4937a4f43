import io

import numpy as np
import pytest
import soundfile

from gmagen import audio
from gmagen.models.render import revoice
from gmagen.speech import effects, reshape, voice


def buzz(pitch_hz, rate_hz=16_000):
    time = np.arange(rate_hz) / rate_hz
    return sum(0.1 / n * np.sin(2 * np.pi * n * pitch_hz * time) for n in range(1, 12)).astype("f")


def pitch_hz(samples):
    return np.exp(voice.measure(samples)[-1])


def test_any_rate_and_channel_count_is_read_as_16_khz_mono(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.stack([buzz(150, 44_100)] * 2, 1), 44_100, "PCM_24")
    assert audio.read(tmp_path / "a.wav")[200:-200] == pytest.approx(buzz(150)[200:-200], abs=1e-3)


@pytest.mark.parametrize("noise", [0, 0.004])
def test_trimming_keeps_the_speech_and_a_margin(noise):
    samples = np.pad(buzz(150), 16_000) + np.random.default_rng(0).normal(0, noise, 48_000)
    assert 1 < len(audio.trim(samples)) / 16_000 < 1.3


def test_loud_samples_are_clipped_not_wrapped():
    samples, _ = soundfile.read(io.BytesIO(audio.wav_bytes(np.array([1.5, -1.5]))))
    assert samples == pytest.approx([1, -1], abs=1e-3)


@pytest.mark.parametrize("factor", [0.8, 1.25])
def test_speed_moves_the_pitch_and_tempo_does_not(factor):
    sped, paced = reshape.change_speed(buzz(150), factor), reshape.change_tempo(buzz(150), factor)
    assert len(sped) == len(paced) == 16_000 / factor
    assert (pitch_hz(sped), pitch_hz(paced)) == pytest.approx((150 * factor, 150), rel=0.02)


def test_revoicing_reaches_the_other_pitch_at_the_same_rate():
    moved = revoice(buzz(150), voice.measure(buzz(150)), voice.measure(buzz(170)))
    assert (len(moved), pitch_hz(moved)) == pytest.approx((16_000, 170), rel=0.02)


def vowel(pitch_hz, formant_hz):
    time, harmonics = np.arange(16_000) / 16_000, pitch_hz * np.arange(1, 40)[:, None]
    levels = 0.015 + 0.1 * np.exp(-(((harmonics - formant_hz) / 400) ** 2))
    return (levels * np.sin(2 * np.pi * harmonics * time)).sum(0).astype("f")


def formant_hz(samples):
    power = abs(np.fft.rfft(samples)) ** 6  # so that the peak decides
    return np.average(np.fft.rfftfreq(len(samples), 1 / 16_000), weights=power)


@pytest.mark.parametrize(("pitch", "formants"), [(1.25, 1), (1, 1.12), (0.8, 0.92)])
def test_pitch_and_formants_move_apart(pitch, formants):
    moved = reshape.reshape(vowel(140, 1500), pitch, formants)
    assert (len(moved), pitch_hz(moved)) == pytest.approx((16_000, 140 * pitch), rel=0.02)
    # The envelope is smoothed, so a narrow formant goes only most of the way.
    share_of_way = (formant_hz(moved) / 1500 - pitch) / (formants - pitch)
    assert 0.5 < share_of_way < 1.1


def test_a_changing_tempo_stretches_one_part_and_not_the_other():
    paced = reshape.change_tempo(np.append(buzz(120), buzz(200)), np.array([0.5] * 8 + [1] * 8))
    assert len(paced) == pytest.approx(48_000, rel=0.02)
    assert pitch_hz(paced[24_000:30_000]) == pytest.approx(120, rel=0.02)


@pytest.mark.parametrize("new_voices", [False, True])
def test_the_classical_baseline_varies_pitch_as_widely_as_synthesis(new_voices):
    chosen = effects.Effects(1.0, new_voices)
    ours, baseline = (
        np.std([np.log(pitch_hz(apply(buzz(150), np.random.default_rng(i)))) for i in range(40)])
        for apply in (chosen.apply, chosen.classical)
    )
    assert baseline == pytest.approx(ours, rel=0.25)
    assert (ours > 0.12) == new_voices


def test_babble_is_at_the_asked_level_and_backwards():
    rng, rising = np.random.default_rng(0), np.linspace(-1, 1, 4000, dtype="f")
    added = effects.add_babble(buzz(150), [rising], 10, rng) - buzz(150)
    assert 20 * np.log10(audio.speech_level(buzz(150)) / added.std()) == pytest.approx(10, abs=0.1)
    assert np.mean(np.diff(added) < 0) > 0.99
    assert np.array_equal(effects.add_babble(buzz(150), [0 * rising], 10, rng), buzz(150))
