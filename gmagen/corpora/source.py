"""What every reader is given, and what each one offers."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from gmagen import audio
from gmagen.config import CorpusSettings
from gmagen.corpora.manifest import below, exists
from gmagen.corpora.splits import Role
from gmagen.errors import GmagenError
from gmagen.records import Utterance

_OF_A_RUN = ("run.json", ".lock")


@dataclass
class Reading:
    settings: CorpusSettings
    problems: list[str] = field(default_factory=list)  # of single rows; a bad file raises
    notes: list[str] = field(default_factory=list)  # choices that the user should know of
    strict: bool = True  # False where the settings were written for another corpus
    with_audio: bool = True  # False if only labels are wanted, so no clip need be extracted
    names: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, settings: CorpusSettings, role: Role | None) -> Reading:
        return cls(settings, strict=role in (None, "data"))

    def id_for(self, file_name: str) -> str:
        """An id for a clip that has none: its path, numbered if it is listed again."""
        stem, dot, suffix = file_name.rpartition(".")
        name = stem if stem and (dot + suffix).lower() in audio.SUFFIXES else file_name
        self.names[name] += 1
        return name if self.names[name] == 1 else f"{name}#{self.names[name]}"


@dataclass(frozen=True)
class Layout:
    name: str
    matches: Callable[[Path], bool]  # whether a file is the one that lists this layout's clips
    read: Callable[[Path, Reading], list[Utterance]]
    homes: tuple[str, ...] = ()  # the subfolders on the way to that file in a download
    sharded: bool = False  # whether several such files in a folder are one corpus
    split_by: str = "speaker"  # what to keep on one side, where a split cannot keep both


class AudioFinder:
    """Finds the folder that a file's audio paths start from: the first to hold any of them."""

    def __init__(self, *roots: Path) -> None:
        self._roots = roots

    def __call__(self, *spellings: str) -> Path:
        if len(self._roots) > 1 or len(spellings) > 1:
            for root in self._roots:
                for written in spellings:
                    if exists(path := below(root, written)):
                        if not Path(written).is_absolute():
                            self._roots = (root,)
                        return path
        return below(self._roots[0], spellings[0])


def above(file: Path, levels: int) -> Path:
    """The folder so many levels above a file's own."""
    return Path(os.path.normpath(file.absolute().parent / ("../" * levels)))


@contextmanager
def expecting(what: str) -> Iterator[None]:
    """For walking JSON whose shape a corpus's makers fixed."""
    try:
        yield
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise GmagenError(f"not {what} ({type(error).__name__}: {error})") from error


def is_hidden(name: str) -> bool:
    """What operating systems and spreadsheets leave beside people's files."""
    return name.startswith((".", "~$")) or name == "__MACOSX"


def entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_hidden(path.name))


def subfolders(folder: Path) -> list[Path]:
    """A run that is kept inside its corpus is no part of it."""
    inner = (path for path in entries(folder) if path.suffix not in audio.SUFFIXES)
    return [
        path for path in inner if path.is_dir() and not any((path / x).exists() for x in _OF_A_RUN)
    ]


def audio_below(folder: Path) -> Iterator[Path]:
    for path in folder.rglob("*"):
        is_audio = path.suffix.lower() in audio.SUFFIXES
        if is_audio and not any(map(is_hidden, path.parts[len(folder.parts) :])):
            yield path
