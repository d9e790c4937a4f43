"""Slots from a tag for each token."""

import ast
import re
import warnings
from typing import Any

from gmagen.corpora.manifest import is_blank
from gmagen.errors import GmagenError

_TAG = re.compile(r"(?:([BIESLU])[-_])?(.+)", re.DOTALL)
_LIST = re.compile(r"""\[\s*(['"].*)?\]""", re.DOTALL)
_UNSPACED = "[\u3040-\u30ff\u3400-\u9fff]"  # kana and Chinese characters
_GAP_IN_UNSPACED = re.compile(f"(?<={_UNSPACED}) (?={_UNSPACED})")


def parse_literal(text: str) -> Any:
    """A value as Python prints it. It is parsed, and never run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text.strip())
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError) as error:
        raise GmagenError(f"{text!r:.60} is not a Python literal") from error


def words_of(cell: Any) -> list[str]:
    """From a list, a list printed as text, or words with spaces between them."""
    if is_blank(cell):
        return []
    if isinstance(cell, str):
        cell = parse_literal(cell) if _LIST.fullmatch(cell) else cell.split()
    if not isinstance(cell, list) or not all(isinstance(word, str) and word for word in cell):
        raise GmagenError(f"{cell!r:.60} is not a list of words")
    return cell


def tagged_slots(tokens: list[str], tags: list[str]) -> list[tuple[str, str]]:
    """BIO, BIOES or BILOU. As in CoNLL's scorer, an I tag after another type starts a slot."""
    if len(tokens) != len(tags):
        raise GmagenError(f"has {len(tokens)} tokens but {len(tags)} tags")
    spans: list[tuple[str, list[str]]] = []
    open_type = None
    for token, tag in zip(tokens, tags, strict=True):
        if tag in ("O", "o", "Other"):
            open_type = None
            continue
        position, kind = _TAG.findall(tag)[0]
        if kind.isdigit():
            raise GmagenError(f"the tag {tag!r} is a number. Write tags as O, B-type and I-type")
        if kind != open_type or position in ("B", "S", "U"):
            spans.append((kind, []))
        spans[-1][1].append(token)
        open_type = None if position in ("E", "S", "L", "U") else kind
    return [(kind, _GAP_IN_UNSPACED.sub("", " ".join(words))) for kind, words in spans]
