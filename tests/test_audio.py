import av
import numpy as np
import pytest
import soundfile

from gmagen import audio
from gmagen.errors import GmagenError

ENCODED = {
    "m4a": ("ipod", "aac", {"movflags": "faststart"}),
    "webm": ("webm", "libopus", {}),
    "mp3": ("mp3", "libmp3lame", {}),
}


def tone(rate_hz, seconds=2):
    return (0.3 * np.sin(2 * np.pi * 440 * np.arange(seconds * rate_hz) / rate_hz)).astype("f4")


def encode(path, samples, container, codec, options, rate_hz=48_000):
    with av.open(str(path), "w", format=container, options=options) as file:
        stream = file.add_stream(codec, rate=rate_hz, layout="stereo")
        frame = av.AudioFrame.from_ndarray(np.stack([samples] * 2), format="fltp", layout="stereo")
        frame.sample_rate = rate_hz
        file.mux([*stream.encode(frame), *stream.encode(None)])


def assert_is_the_tone(samples, seconds=2):
    assert len(samples) / audio.RATE_HZ == pytest.approx(seconds, abs=0.06)
    assert samples.std() == pytest.approx(0.3 / 2**0.5, rel=0.05)
    peak_hz = np.abs(np.fft.rfft(samples)).argmax() * audio.RATE_HZ / len(samples)
    assert peak_hz == pytest.approx(440, abs=2)


def assert_refused_when_cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10])
    with pytest.raises(GmagenError, match=r"cut short|not readable"):
        audio.read(path)


@pytest.mark.parametrize(
    ("name", "subtype", "rate_hz", "channels"),
    [
        ("a.wav", "PCM_16", 22_050, 1),
        ("a.wav", "ULAW", 8000, 1),
        ("a.wav", "PCM_U8", 11_025, 2),
        ("a.wav", "FLOAT", 96_000, 6),
        ("a.flac", "PCM_24", 44_100, 2),
        ("a.aiff", "PCM_32", 16_000, 1),
        ("a.w64", "PCM_16", 16_000, 1),
        ("a.ogg", "OPUS", 48_000, 1),
    ],
)
def test_any_rate_depth_and_channel_count_is_read(tmp_path, name, subtype, rate_hz, channels):
    soundfile.write(tmp_path / name, np.stack([tone(rate_hz)] * channels, 1), rate_hz, subtype)
    assert_is_the_tone(audio.read(tmp_path / name))
    assert_refused_when_cut(tmp_path / name)


@pytest.mark.parametrize("kind", ENCODED)
def test_what_phones_and_browsers_record_is_read_whatever_its_name(tmp_path, kind):
    encode(path := tmp_path / "take.wav", tone(48_000), *ENCODED[kind])
    assert_is_the_tone(audio.read(path))
    assert_is_the_tone(audio.read(path, 0.5, 1.5), seconds=1)
    assert_refused_when_cut(path)


def test_an_mp3_that_states_no_length_is_read_to_its_end(tmp_path):
    samples = np.concatenate([np.random.default_rng(0).normal(0, 0.2, 8000), np.zeros(40_000)])
    soundfile.write(path := tmp_path / "a.mp3", samples, 16_000, bitrate_mode="VARIABLE")
    content = path.read_bytes()
    path.write_bytes(content[content.index(content[:2], 2) :])  # from the second frame on
    assert len(audio.read(path)) >= len(samples)


def test_a_long_recording_is_refused(tmp_path):
    encode(tmp_path / "a.m4a", np.zeros(8000 * 63, "f4"), *ENCODED["m4a"], rate_hz=8000)
    with pytest.raises(GmagenError, match="lasts more than 60 s"):
        audio.read(tmp_path / "a.m4a")


def test_a_playlist_is_not_followed(tmp_path):
    soundfile.write(tmp_path / "real.wav", tone(16_000), 16_000)
    (tmp_path / "a.m4a").write_text("ffconcat version 1.0\nfile real.wav\n")
    with pytest.raises(GmagenError, match="not readable audio"):
        audio.read(tmp_path / "a.m4a")


def test_the_quick_path_for_wav_gives_libsndfiles_samples(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.arange(-(2**15), 2**15, dtype="i2"), 16_000)
    expected = soundfile.read(tmp_path / "a.wav", dtype="float32")[0]
    assert audio.read(tmp_path / "a.wav").tobytes() == expected.tobytes()


@pytest.mark.parametrize(("gain", "offset", "silent"), [(1e-3, 0.5, True), (2e-3, 0, False)])
def test_silence_is_judged_without_the_offset(gain, offset, silent):
    assert audio.is_silent(gain * tone(16_000) + offset) == silent
