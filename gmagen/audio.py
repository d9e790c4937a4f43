"""Read, resample, trim and write audio. In memory it is always 16 kHz mono float32."""

import io
import math
import re
import sys
import wave
from contextlib import suppress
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
SUFFIXES = (
    *(".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".mp4", ".webm", ".weba"),
    *(".aif", ".aiff", ".aifc", ".au", ".caf", ".nist", ".rf64", ".sph", ".w64"),
)

_WINDOW = int(WINDOW_S * RATE_HZ)
_CLEARLY_SOUND = 10 ** (SILENCE_DBFS / 10 + 1)  # variance
_SPEECH_RANGE_DB = 35.0
_NOISE_MARGIN_DB = 6.0
TRIM_MARGIN_S = 0.12
# libsndfile reads most truncated files as far as they go, and only says so in its log.
_SHORT_CHUNK = re.compile(
    r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be", re.MULTILINE
)
_SHORT_OGG = "Junk after the last page"
_STREAMED_WAV_BYTES = 1 << 30  # A WAV written to a pipe claims a huge length instead of its own.
_LENGTH_SLACK_S = 0.15  # Lossy codecs pad their ends.
# By their first bytes, as recorders often misname them. Naming the container also keeps FFmpeg
# from taking a file for a playlist, and fetching what it lists.
_CONTAINERS = {
    "mov": b"(?s)....ftyp",
    "matroska": b"\x1aE\xdf\xa3",
    "flac": b"fLaC",
    "mp3": b"ID3|\xff[\xe2-\xff]",
}


def read(path: Path, start_s: float = 0.0, end_s: float = math.inf) -> np.ndarray:
    """A whole clip, or a stretch of a longer recording."""
    try:
        if not path.is_file():
            raise GmagenError(f"{path} does not exist")
        if (start_s, end_s) == (0, math.inf) and (samples := _read_usual(path)) is not None:
            return samples
        try:
            samples, rate_hz = _read_plain(path, start_s, end_s)
        except (soundfile.SoundFileError, TypeError, UnicodeError) as error:  # TypeError: a .raw
            why = getattr(error, "error_string", str(error))
            samples, rate_hz = _read_container(path, start_s, end_s, why)
    except OSError as error:
        raise GmagenError(f"{path} is not readable audio ({error.strerror})") from error
    _check_length(path, len(samples) / rate_hz)
    if not np.isfinite(samples).all():
        raise GmagenError(f"{path} holds samples that are not finite numbers")
    return resample(samples if samples.ndim == 1 else samples.mean(axis=1), rate_hz, RATE_HZ)


def _read_usual(path: Path) -> np.ndarray | None:
    """An intact 16-bit mono WAV, in a third of libsndfile's time. None for anything else."""
    if path.suffix != ".wav":
        return None
    with suppress(wave.Error, EOFError, OSError, RuntimeError), wave.open(str(path)) as file:
        channels, width, rate_hz, frames, *_ = file.getparams()
        is_in_range = rate_hz and MIN_CLIP_S <= frames / rate_hz <= MAX_CLIP_S
        if channels == 1 and width == 2 and is_in_range:
            content = file.readframes(frames)
            if len(content) == 2 * frames:
                samples = np.frombuffer(content, np.int16) * np.float32(2**-15)
                return resample(samples, rate_hz, RATE_HZ)
    return None


def _check_length(path: Path, seconds: float) -> None:
    if not MIN_CLIP_S <= seconds <= MAX_CLIP_S:
        raise GmagenError(f"{path} lasts {seconds:.2f} s, outside {MIN_CLIP_S} to {MAX_CLIP_S:g} s")


def _cut_short(path: Path) -> GmagenError:
    return GmagenError(f"{path} is cut short: it holds less audio than its header says")


def _states_length(mp3: Path) -> bool:
    """If not, libsndfile guesses from the first frame, and reads no further than its guess."""
    with mp3.open("rb") as file:
        return bool(re.search(b"Xing|Info", file.read(4096)))


def _read_plain(path: Path, start_s: float, end_s: float) -> tuple[np.ndarray, int]:
    with soundfile.SoundFile(path) as file:
        if file.frames == sys.maxsize or (file.format == "MP3" and not _states_length(path)):
            raise soundfile.SoundFileError("its header gives no length")
        log, rate_hz = file.extra_info, file.samplerate
        promised = _SHORT_CHUNK.search(log) if "should be" in log else None
        if (promised and int(promised[1]) < _STREAMED_WAV_BYTES) or _SHORT_OGG in log:
            raise _cut_short(path)
        first, last = (round(min(s * rate_hz, file.frames)) for s in (start_s, end_s))
        _check_length(path, (last - first) / rate_hz)
        if first:
            file.seek(first)
        samples = file.read(last - first, dtype="float32")
    if len(samples) < last - first - _LENGTH_SLACK_S * rate_hz:
        raise _cut_short(path)
    return samples, rate_hz


def _read_container(path: Path, start_s: float, end_s: float, why: str) -> tuple[np.ndarray, int]:
    """M4A and WebM, which phones and browsers record, and FLAC or MP3 of no stated length."""
    with path.open("rb") as file:
        head = file.read(8)
        kind = next((name for name, magic in _CONTAINERS.items() if re.match(magic, head)), None)
        if not kind:
            raise GmagenError(f"{path} is not readable audio ({why if head else 'it is empty'})")
        import av

        file.seek(0)
        pieces, position_s, rate_hz = [], 0.0, RATE_HZ
        try:
            with av.open(file, "r", format=kind) as container:
                if not container.streams.audio:
                    raise GmagenError(f"{path} has no audio track")
                # A video may outlast its sound, and an MP3's length is a guess.
                is_stated = container.duration and not container.streams.video and kind != "mp3"
                promised_s = (container.duration or 0) / av.time_base if is_stated else 0
                to_float = av.AudioResampler("fltp")
                for frame in (x for f in container.decode(audio=0) for x in to_float.resample(f)):
                    rate_hz = frame.sample_rate
                    first, last = (
                        round(min(max(s - position_s, 0) * rate_hz, frame.samples))
                        for s in (start_s, end_s)
                    )
                    pieces.append(frame.to_ndarray()[:, first:last].mean(axis=0))
                    position_s += frame.samples / rate_hz
                    if position_s >= end_s or position_s - start_s > MAX_CLIP_S + 1:
                        break
        except (av.FFmpegError, ValueError) as error:
            raise GmagenError(f"{path} is not readable audio (damaged or cut short)") from error
    if position_s - start_s > MAX_CLIP_S + 1:
        raise GmagenError(f"{path} lasts more than {MAX_CLIP_S:g} s")
    if not pieces or position_s < min(promised_s, end_s) - _LENGTH_SLACK_S:
        raise _cut_short(path)
    return np.concatenate(pieces), rate_hz


def resample(samples: np.ndarray, from_hz: float, to_hz: float) -> np.ndarray:
    return samples if from_hz == to_hz else soxr.resample(samples, from_hz, to_hz)


def wav_bytes(samples: np.ndarray, subtype: str = "PCM_16") -> bytes:
    buffer = io.BytesIO()
    soundfile.write(buffer, samples.clip(-1, 1), RATE_HZ, format="WAV", subtype=subtype)
    return buffer.getvalue()


def levels_db(samples: np.ndarray) -> np.ndarray:
    """The level of each window. Variance, so that a DC offset does not count as sound."""
    windows = samples[: len(samples) // _WINDOW * _WINDOW].reshape(-1, _WINDOW)
    return 10 * np.log10(windows.var(axis=1) + 1e-12)


def is_silent(samples: np.ndarray) -> bool:
    # The window at the peak nearly always settles it, at a fraction of the cost of them all.
    start = min(int(samples.argmax()), len(samples) - _WINDOW) // _WINDOW * _WINDOW
    window = samples[start : start + _WINDOW] - samples[start]
    if float(window @ window) / _WINDOW - (float(window.sum()) / _WINDOW) ** 2 > _CLEARLY_SOUND:
        return False
    return bool(levels_db(samples).max() < SILENCE_DBFS)


def speech_level(samples: np.ndarray) -> float:
    """RMS of the loud windows, which pauses do not lower."""
    levels = levels_db(samples)
    return float(np.sqrt(np.mean(10 ** (levels[levels >= levels.max() - 20] / 10))))


def trim(samples: np.ndarray) -> np.ndarray:
    return samples[speech_span(samples)]


def speech_span(samples: np.ndarray) -> slice:
    """Without leading and trailing silence or steady noise, bar a margin for soft consonants."""
    levels = levels_db(samples)
    peak, floor = levels.max(), np.percentile(levels, 5)
    # The cap protects clips with no silence at all, whose "floor" is quiet speech.
    threshold = min(max(peak - _SPEECH_RANGE_DB, floor + _NOISE_MARGIN_DB), peak - 20)
    loud = np.flatnonzero(levels > threshold)
    margin = int(TRIM_MARGIN_S * RATE_HZ)
    return slice(max(int(loud[0]) * _WINDOW - margin, 0), (int(loud[-1]) + 1) * _WINDOW + margin)


def read_speech(path: Path) -> np.ndarray:
    return speech_of(read(path))


def speech_of(samples: np.ndarray) -> np.ndarray:
    """A clip as every model gets it: trimmed, and at one level."""
    samples = trim(samples)
    return (samples - samples.mean()) * (SPEECH_LEVEL / speech_level(samples))
