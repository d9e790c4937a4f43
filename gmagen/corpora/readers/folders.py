"""A folder for each class, as in Speech Commands."""

from pathlib import Path

from gmagen import audio
from gmagen.corpora.manifest import numbered_lines, parse_each, utterance_of
from gmagen.corpora.source import Layout, Reading, audio_below, entries, subfolders
from gmagen.errors import GmagenError
from gmagen.records import Utterance

_LISTS = {"validation_list.txt": "dev", "testing_list.txt": "test"}
_NOT_A_CLASS = "_background_noise_"
_AFTER_SPEAKER = "_nohash_"


def classes(folder: Path) -> list[Path]:
    return [x for x in subfolders(folder) if x.name != _NOT_A_CLASS and any(audio_below(x))]


def _read(folder: Path, reading: Reading) -> list[Utterance]:
    lists = {folder / name: split for name, split in _LISTS.items() if (folder / name).exists()}
    splits = {
        name.replace("\\", "/").removeprefix("./"): split
        for path, split in lists.items()
        for _, name in numbered_lines(path)
    }

    def parse(path: Path, place: str) -> Utterance:
        parts = path.parts[len(folder.parts) :]
        if len(parts) == 1:
            raise GmagenError("is in no class's folder")
        name = "/".join(parts)
        speaker, found, _ = path.name.partition(_AFTER_SPEAKER)
        fields = {"id": reading.id_for(name), "intent": parts[0], "slots": []}
        extra = {"speaker": speaker if found else None}
        extra["split"] = splits.get(name, "train") if lists else None
        return utterance_of(fields | extra, path, place)

    paths = [path for inner in classes(folder) for path in sorted(audio_below(inner))]
    paths += [path for path in entries(folder) if path.suffix.lower() in audio.SUFFIXES]
    return parse_each(((str(path), path) for path in paths), parse, reading.problems)


# A single subfolder is more likely to be called audio than to be a class.
LAYOUT = Layout("folders", lambda path: path.is_dir() and len(classes(path)) > 1, _read)
