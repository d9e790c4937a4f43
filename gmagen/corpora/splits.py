"""A corpus's own splits and languages: what they are called, and which ones a job takes."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Literal

from gmagen.errors import GmagenError

Role = Literal["data", "dev", "test", "extra"]

SIDES = ("train", "dev", "test")
SYNTHETIC = "synthetic"

_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["dev", "devel", "development", "val", "valid", "validation"], "dev"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys(["eval", "evaluation"], "eval"),
}
_SHARD = re.compile(r"-\d{5}(-of-\d{5})?(-[0-9a-f]+)?$")
_LOCALE = re.compile(r"[a-z]{2,3}[-_][A-Z]{2}")


def split_in(name: str) -> str | None:
    """The split that a name such as valid_data.csv speaks of."""
    words = re.findall(r"[^\W\d_]+", name.lower())
    sides = {_WORDS[word] for word in words if word in _WORDS}
    side = sides.pop() if len(sides) == 1 else None
    if {"synth", SYNTHETIC, "extra"} & {*words}:
        return SYNTHETIC if side in (None, "train") else f"{side}-{SYNTHETIC}"
    return side


def name_splits(names: Iterable[str]) -> dict[str, str]:
    """Our name for each of a corpus's splits."""
    named = {name: split_in(name) or name for name in names}
    # Some corpora call their dev split "eval", and others their test split.
    free = next((side for side in ("test", "dev") if side not in named.values()), "eval")
    return {name: free if split == "eval" else split for name, split in named.items()}


def is_plain(path: Path) -> bool:
    """Whether a name says only the split: train.csv or its shard, but not train_small.csv."""
    return _SHARD.sub("", path.stem).lower() in _WORDS


def choose_splits(found: Collection[str], role: Role | None, corpus: Path) -> set[str]:
    """A corpus with a single split serves any role, except that a test set is not trained on."""
    if role is None or (len(found) <= 1 and (role == "test" or "test" not in found)):
        return set(found)
    wanted = {"data": "train", "extra": SYNTHETIC if SYNTHETIC in found else "train"}.get(
        role, role
    )
    if wanted not in found:
        raise GmagenError(
            f"{corpus} has no {wanted} split, only {', '.join(sorted(found))}. "
            "Name the file to use, or make new splits with `gmagen split`."
        )
    return {wanted, "dev"} if role == "data" else {wanted}


def is_locale(name: str) -> bool:
    return bool(_LOCALE.fullmatch(name))


def choose_languages(found: Collection[str], wanted: str | None, corpus: Path) -> set[str]:
    """Asking for "en" takes en-US and en-GB."""
    if not wanted or not found:
        return set(found)
    prefix = f"{wanted}-".lower().replace("_", "-")
    chosen = {name for name in found if f"{name}-".lower().replace("_", "-").startswith(prefix)}
    if not chosen:
        raise GmagenError(f"{corpus} has no language {wanted!r}, only {', '.join(sorted(found))}.")
    return chosen
