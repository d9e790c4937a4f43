"""Intent accuracy, exact match, span F1 and SLURP's SLU-F1, with bootstrap intervals."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein

from gmagen.records import Label

METRICS = {
    "intent_accuracy": "Intent",
    "exact_match": "Exact match",
    "span_f1": "Span F1",
    "slu_f1": "SLU-F1",
}
_RESAMPLES = 2000


def _word_distance(gold: str, predicted: str) -> float:
    return Levenshtein.distance(gold.split(), predicted.split()) / max(len(gold.split()), 1)


def _soft_matches(
    gold: Label, predicted: Label, distance: Callable[[str, str], float]
) -> np.ndarray:
    """(twice the true positives, false positives plus false negatives), as SLURP counts them."""
    unused, counts = list(gold.slots), np.zeros(2)
    for slot in predicted.slots:
        options = [other for other in unused if other.type == slot.type]
        if options:
            distances = [distance(other.value, slot.value) for other in options]
            unused.remove(options[int(np.argmin(distances))])
            counts += (2, 2 * min(distances))
        else:
            counts[1] += 1
    return counts + np.array([0, len(unused)])


def tally(gold: Sequence[Label], predicted: Sequence[Label]) -> np.ndarray:
    """[clips, metrics, 2]: credit and error. Every metric is credit / (credit + error)."""
    rows = []
    for want, got in zip(gold, predicted, strict=True):
        intent, exact = want.intent == got.intent, want.sorted() == got.sorted()
        shared = 2 * (Counter(want.slots) & Counter(got.slots)).total()
        by_word = _soft_matches(want, got, _word_distance)
        by_letter = _soft_matches(want, got, Levenshtein.normalized_distance)
        spans = (shared, len(want.slots) + len(got.slots) - shared)
        rows.append([(intent, not intent), (exact, not exact), spans, by_word + by_letter])
    return np.array(rows, float).reshape(-1, len(METRICS), 2)


def _ratios(totals: np.ndarray) -> np.ndarray:
    return totals[..., 0] / totals.sum(-1).clip(min=1e-12)


def scores(counts: np.ndarray) -> dict[str, float]:
    return dict(zip(METRICS, _ratios(counts.sum(0)).tolist(), strict=True))


def mean_scores(counts: np.ndarray) -> dict[str, float]:
    """Over the seeds of [seeds, clips, metrics, 2]."""
    return dict(zip(METRICS, _ratios(counts.sum(1)).mean(0).tolist(), strict=True))


def gains(counts: np.ndarray, baseline: np.ndarray) -> dict[str, dict[str, float | bool]]:
    """The gain in each metric with its 95% interval. Both are [seeds, clips, metrics, 2].

    Clips are resampled in pairs, and seeds too, since one lucky seed is no gain.
    """
    rng, (seeds, clips) = np.random.default_rng(0), counts.shape[:2]
    draws = np.empty((_RESAMPLES, len(METRICS)))
    for draw in draws:
        weights = np.bincount(rng.integers(clips, size=clips), minlength=clips)
        by_seed = [_ratios(np.tensordot(weights, arm, (0, 1))) for arm in (counts, baseline)]
        draw[:] = (by_seed[0] - by_seed[1])[rng.integers(seeds, size=seeds)].mean(0)
    means = (_ratios(counts.sum(1)) - _ratios(baseline.sum(1))).mean(0)
    lows, highs = np.quantile(draws, (0.025, 0.975), axis=0)
    return {
        name: {"gain": mean, "low": low, "high": high, "significant": low > 0 or high < 0}
        for name, mean, low, high in zip(
            METRICS, means.tolist(), lows.tolist(), highs.tolist(), strict=True
        )
    }
