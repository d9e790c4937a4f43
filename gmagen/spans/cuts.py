"""Turn a frame-by-frame alignment into spans that are good to cut at."""

import itertools

import numpy as np

from gmagen.audio import WINDOW_S
from gmagen.records import CARRIER, Span
from gmagen.spans.aligner import Alignment

# The encoder hears a word's onset a little late, and a clipped onset changes the word.
_EARLY_S = 0.0125
_SLIVER_S = 0.09
_MAX_CARRIER_S = 0.7
_PAUSE_BELOW_PEAK_DB = 33.0
_PAUSE_MARGIN_S = 0.04


def cut_spans(alignment: Alignment, rate_hz: float, levels_db: np.ndarray) -> list[Span]:
    """Spans in spoken order: words, and carriers in short pieces. Pauses are left out."""
    spans, frame = [], 0
    for index, group in itertools.groupby(alignment.frame_words.tolist()):
        start, frame = frame, frame + len(list(group))
        slot, word = (CARRIER, "") if index == CARRIER else alignment.words[index]
        clarity = float(alignment.frame_scores[start:frame].mean()) if word else 0.0
        times = (max(start / rate_hz - _EARLY_S, 0.0), frame / rate_hz - _EARLY_S)
        spans.append(Span(slot, word, *times, round(clarity, 3)))
    spans[-1] = spans[-1]._replace(end_s=len(levels_db) * WINDOW_S)
    spans = _share_out_slivers(spans, levels_db)
    if not alignment.words and spans[0].end_s <= 2 * _MAX_CARRIER_S:
        # In one piece a short command could only be copied whole. Every take is cut near its
        # middle, so that halves of two takes neither repeat nor lose a syllable.
        return _halves(spans[0], 0.46, levels_db)
    pieces = [piece for span in spans for piece in _pieces(span, levels_db)]
    return _without_pauses(pieces, levels_db)


def _without_pauses(spans: list[Span], levels_db: np.ndarray) -> list[Span]:
    """A pause suits the sentence it was in; moved elsewhere, it sounds like the end of one."""
    loud_s = np.flatnonzero(levels_db > levels_db.max() - _PAUSE_BELOW_PEAK_DB) * WINDOW_S
    kept = []
    for index, span in enumerate(spans):
        first, last = index == 0, index == len(spans) - 1
        inside = loud_s[(loud_s + WINDOW_S > span.start_s) & (loud_s < span.end_s)]
        if len(inside):
            start_s = max(span.start_s, 0.0 if first else inside[0] - _PAUSE_MARGIN_S)
            end_s = min(span.end_s, np.inf if last else inside[-1] + WINDOW_S + _PAUSE_MARGIN_S)
            kept.append(span._replace(start_s=float(start_s), end_s=float(end_s)))
        elif span.word or first or last:
            kept.append(span)
    return kept


def _quietest_s(levels_db: np.ndarray, start_s: float, end_s: float) -> float:
    times = np.linspace(start_s, end_s, 16)
    centres = (np.arange(len(levels_db)) + 0.5) * WINDOW_S
    return float(times[np.interp(times, centres, levels_db).argmin()])


def _share_out_slivers(spans: list[Span], levels_db: np.ndarray) -> list[Span]:
    """A carrier too short to be a word is the edge of the words beside it."""
    kept, spans = [spans[0]], list(spans)
    for index in range(1, len(spans)):
        span = spans[index]
        if span.word or span.end_s - span.start_s > _SLIVER_S or index == len(spans) - 1:
            kept.append(span)
        else:
            cut_s = _quietest_s(levels_db, span.start_s, span.end_s)
            kept[-1] = kept[-1]._replace(end_s=cut_s)
            spans[index + 1] = spans[index + 1]._replace(start_s=cut_s)
    return kept


def _halves(span: Span, least_share: float, levels_db: np.ndarray) -> list[Span]:
    least_s = least_share * (span.end_s - span.start_s)
    cut_s = _quietest_s(levels_db, span.start_s + least_s, span.end_s - least_s)
    return [span._replace(end_s=cut_s), span._replace(start_s=cut_s)]


def _pieces(span: Span, levels_db: np.ndarray) -> list[Span]:
    if span.word or span.end_s - span.start_s <= _MAX_CARRIER_S:
        return [span]
    return [piece for half in _halves(span, 1 / 3, levels_db) for piece in _pieces(half, levels_db)]
