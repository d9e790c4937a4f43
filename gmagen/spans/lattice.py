"""Viterbi search for a label's slots in a clip: each once, unbroken, in any order."""

import numba
import numpy as np

from gmagen.records import CARRIER

# The search is exponential in the number of slots, so longer labels keep their listed order.
MAX_UNORDERED_SLOTS = 8


def best_states(scores: np.ndarray, states_per_slot: list[int]) -> np.ndarray:
    """Give each frame a state, or CARRIER. There must be a frame for every state.

    `scores` is [frames, states]: how much better than the carrier each state fits each frame,
    with the slots' states laid end to end. A slot passes through all of its states in turn.
    """
    if len(scores) < sum(states_per_slot):
        raise ValueError("fewer frames than states")
    slots = len(states_per_slot)
    # done_after[d, s] is the progress reached by saying slot s from progress d, or -1.
    if slots <= MAX_UNORDERED_SLOTS:
        said, bit = np.arange(1 << slots)[:, None], 1 << np.arange(slots)
        done_after = np.where(said & bit, -1, said | bit)
    else:
        said = np.arange(slots + 1)[:, None]
        done_after = np.where(said == np.arange(slots), said + 1, -1)
    edges = np.cumsum([0, *states_per_slot])
    return _search(np.ascontiguousarray(scores, np.float32), edges, done_after)


@numba.njit(cache=True)
def _search(scores: np.ndarray, edges: np.ndarray, done_after: np.ndarray) -> np.ndarray:
    frames, states = scores.shape
    progresses, slots = done_after.shape
    inside = np.full((progresses, states), -np.inf, np.float32)
    between = np.full(progresses, -np.inf, np.float32)
    between[0] = 0
    advanced = np.zeros((frames, progresses, states), np.bool_)
    left_slot = np.full((frames, progresses), -1, np.int32)
    left_progress = np.zeros((frames, progresses), np.int32)
    for t in range(frames):
        # Downwards, so that `between[done]` is read before this frame adds to it.
        for done in range(progresses - 1, -1, -1):
            for slot in range(slots):
                after = done_after[done, slot]
                if after < 0:
                    continue
                first, last = edges[slot], edges[slot + 1] - 1
                for state in range(last, first - 1, -1):
                    entry = between[done] if state == first else inside[done, state - 1]
                    advanced[t, done, state] = entry > inside[done, state]
                    inside[done, state] = max(entry, inside[done, state]) + scores[t, state]
                if inside[done, last] > between[after]:
                    between[after] = inside[done, last]
                    left_slot[t, after], left_progress[t, after] = slot, done

    path = np.full(frames, CARRIER, np.int64)
    t, done = frames - 1, progresses - 1
    while done > 0:
        slot = left_slot[t, done]
        if slot < 0:
            t -= 1
            continue
        done, state = left_progress[t, done], edges[slot + 1] - 1
        while state >= edges[slot]:
            path[t] = state
            state -= advanced[t, done, state]
            t -= 1
    return path
