"""Make sure that a test set is new to the run."""

import torch

from gmagen import audio
from gmagen.corpora.checks import Checked, shared_audio
from gmagen.errors import raise_problems
from gmagen.quality.copies import fingerprint, is_same_recording
from gmagen.stages.corpus import Corpus

_WORTH_COMPARING = 0.7  # fingerprint similarity
_MAX_REPEAT_SHARE = 0.05
_REFUSAL = "The test set shares audio with training"


def screen(
    test: list[Checked], corpus: Corpus, others: list[list[Checked]], taught: set[str]
) -> tuple[list[Checked], dict[str, str]]:
    """Refuse a test set that shares audio with any arm.

    Public corpora hold the odd recording twice, cropped or encoded differently. A few of those
    are left out instead: they come back by id, with the clip that each repeats.
    """
    known = corpus.train + corpus.dev + corpus.extra
    names = [f"{clip.split} clip {clip.utterance.id}" for clip in known]
    digests = dict.fromkeys(taught, "a clip that this run's LMs learnt from")
    digests |= {clip.audio_digest: clip.utterance.place for arm in others for clip in arm}
    digests |= {clip.audio_digest: name for clip, name in zip(known, names, strict=True)}
    raise_problems(_REFUSAL, shared_audio(test, digests))

    prints = torch.stack([clip.fingerprint for clip in known]).float().numpy()
    repeats = {}
    for clip in test:
        samples = audio.read_speech(clip.utterance.audio)
        similarity = prints @ fingerprint(samples)
        nearest = similarity.argmax()
        if similarity[nearest] > _WORTH_COMPARING and is_same_recording(
            samples, audio.read_speech(known[nearest].utterance.audio)
        ):
            repeats[clip.audio_digest] = names[nearest]
    if len(repeats) > _MAX_REPEAT_SHARE * len(test):
        raise_problems(_REFUSAL, shared_audio(test, repeats))
    left_out = {c.utterance.id: repeats[c.audio_digest] for c in test if c.audio_digest in repeats}
    return [clip for clip in test if clip.audio_digest not in repeats], left_out


def shared_speakers(test: list[Checked], corpus: Corpus) -> list[str] | None:
    """None if either side names no speakers."""
    tested = {clip.utterance.speaker for clip in test if clip.utterance.speaker}
    known = {c.utterance.speaker for c in corpus.train + corpus.dev if c.utterance.speaker}
    return sorted(tested & known) if tested and known else None
