"""Turn the runs that the token-to-audio LM chose into a waveform."""

import numpy as np
import torch

from gmagen.audio import RATE_HZ
from gmagen.models.memory import Memory
from gmagen.speech.reshape import reshape
from gmagen.speech.voice import BANDS, equalise
from gmagen.tokens.codec import Tokenizer
from gmagen.tokens.streams import frames_between

_FADE = 80  # samples on each side of a cut
_MAX_EQ_DB = 10.0
_MAX_LOG_PITCH_SHIFT = 0.4
_FORMANT_SHARE = 0.3  # Between speakers, formants differ far less than pitch does.
# Neighbouring bands are averaged, as the fine shape of a short clip's spectrum is its words.
_SMOOTH = np.exp(-0.5 * ((np.arange(BANDS)[:, None] - np.arange(BANDS)) / 2) ** 2)
_SMOOTH /= _SMOOTH.sum(axis=1, keepdims=True)


Stretch = tuple[int, float, float]  # a clip's number in the memory, and a start and end in seconds


def stretches_of(memory: Memory, runs: list[int]) -> list[Stretch]:
    """Runs that touch in their recording are left uncut."""
    stretches: list[Stretch] = []
    for clip, (start_s, end_s) in zip(
        memory.clip[runs].tolist(), memory.times_s[runs].tolist(), strict=True
    ):
        if stretches and (stretches[-1][0], stretches[-1][2]) == (clip, start_s):
            start_s = stretches.pop()[1]
        stretches.append((clip, start_s, end_s))
    return stretches


def _toward(samples: np.ndarray, own: np.ndarray, target: np.ndarray) -> np.ndarray:
    gains_db = _SMOOTH @ (target[:BANDS] - own[:BANDS])
    return equalise(samples, gains_db.clip(-_MAX_EQ_DB, _MAX_EQ_DB))


def render_runs(memory: Memory, stretches: list[Stretch], source: int) -> np.ndarray:
    """Each run as the codec decoded it in its own recording, moved to the source's channel."""
    fade = np.linspace(0, 1, 2 * _FADE, dtype=np.float32)
    result = np.zeros(2 * _FADE, np.float32)
    for clip, start_s, end_s in stretches:
        first, last = memory.sample_offset[clip : clip + 2]
        whole = np.pad(memory.decoded[first:last].float().numpy(), _FADE)
        start = min(round(start_s * RATE_HZ), len(whole) - 2 * _FADE)
        piece = whole[start : round(end_s * RATE_HZ) + 2 * _FADE]
        piece = _toward(piece, memory.voice[clip].numpy(), memory.voice[source].numpy())
        overlap = result[-len(fade) :] * (1 - fade) + piece[: len(fade)] * fade
        result = np.concatenate([result[: -len(fade)], overlap, piece[len(fade) :]])
    return result


def run_bounds(memory: Memory, runs: list[int]) -> list[float]:
    """Where each run starts in the waveform, and where the last ends, as shares of its length."""
    ends_s = memory.seconds[runs].cumsum(0)
    return [0.0, *(ends_s / ends_s[-1]).tolist()]


def render_tokens(memory: Memory, stretches: list[Stretch], tokenizer: Tokenizer) -> np.ndarray:
    """The runs' acoustic tokens through the decoder in one pass. Cuts fall on whole frames."""
    frames = []
    for clip, start_s, end_s in stretches:
        acoustic = memory.acoustic[memory.frame_offset[clip] : memory.frame_offset[clip + 1]]
        frames.append(frames_between(acoustic, tokenizer.acoustic_rate_hz, start_s, end_s))
    return tokenizer.decode(torch.cat(frames))


def revoice(samples: np.ndarray, own: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Move a clip's pitch, formants and channel towards another voice, keeping its rate."""
    shift = float(
        np.exp(np.clip(target[-1] - own[-1], -_MAX_LOG_PITCH_SHIFT, _MAX_LOG_PITCH_SHIFT))
    )
    return _toward(reshape(samples, shift, shift**_FORMANT_SHARE), own, target)
