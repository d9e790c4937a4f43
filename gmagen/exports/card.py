"""The data card: what an export holds, how it was made, and on what terms."""

from importlib.metadata import version
from importlib.resources import files
from pathlib import Path, PurePath
from typing import Any

import jinja2
import yaml

from gmagen import ui
from gmagen.config import AUTO, Flat
from gmagen.exports.clips import DEV, REAL, STAGE_1, Splits
from gmagen.exports.formats import FORMATS
from gmagen.files import write_bytes

_ROLES = {
    "tokenizer.codec": "Codec, which decodes the audio",
    "tokenizer.encoder": "Speech encoder, for word spans",
    "units.model": "Encoder of the semantic units",
    "l2t.model": "Base of the label-to-token LM",
}
# As each model's makers state it.
_LICENCES = {
    "kyutai/mimi": "CC BY 4.0 (Mimi, by Kyutai)",
    "facebook/wav2vec2-base-960h": "Apache-2.0",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "Apache-2.0",
    "openai/whisper-base": "Apache-2.0",
    "openai/whisper-tiny": "Apache-2.0",
    "facebook/hubert-base-ls960": "Apache-2.0",
    "facebook/encodec_24khz": "MIT for its code, which was CC BY-NC 4.0 at first: check its page",
    "fnlp/SpeechTokenizer": "Apache-2.0 for its code: check its page",
    "meta-llama/Llama-2-7b-hf": "Llama 2 Community License, which limits the use of its output",
}


def write_card(
    folder: Path, name: str, splits: Splits, recipes: dict[str, Flat], made: int
) -> None:
    """`recipes` has what each stage was made from, and `made` counts clips before the filter."""
    used = {key: value for recipe in recipes.values() for key, value in recipe.items()}
    settings = {key: _without_paths(value) for key, value in used.items() if "." in key}
    models = {role: used[key] for key, role in _ROLES.items() if used[key] != AUTO}
    encoders = (member.rpartition("@")[0] for member in used["filter.members"] if "@" in member)
    models |= {f"Filter's encoder {number}": model for number, model in enumerate(encoders, 1)}
    page = jinja2.Template(
        files(__package__).joinpath("card.md.jinja").read_text("utf-8"),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    ).render(
        header=yaml.safe_dump(_header(name, splits), sort_keys=False),
        version=version("gmagen"),
        name=name,
        layout=FORMATS[name],
        splits={
            split: (len(clips), ui.duration(sum(clip.duration for clip in clips)))
            for split, clips in splits.items()
        },
        made=made,
        filtered=settings["strategies.filtration"],
        plain=settings["t2a.kind"] == "plain",
        inherits="origin" in used,
        models={role: _describe(model) for role, model in models.items()},
        settings=yaml.safe_dump(settings, allow_unicode=True),
        seeds=", ".join(f"{stage} {recipe['seed']}" for stage, recipe in recipes.items()),
    )
    write_bytes(folder / "README.md", page.encode())


def _is_local(value: object) -> bool:
    """A card gets shared, so it names a local model without the path to it."""
    return isinstance(value, str) and PurePath(value).is_absolute()


def _without_paths(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_paths(item) for item in value]
    return PurePath(value).name if _is_local(value) else value


def _describe(model: str) -> tuple[str, str]:
    if _is_local(model):
        return f"`{PurePath(model).name}`, a local copy", "Not known here: check its source"
    repository = "/".join(model.split("/")[:2])
    link = f"[{model}](https://huggingface.co/{repository})"
    return link, _LICENCES.get(repository, "Not known here: check its page")


def _header(name: str, splits: Splits) -> dict[str, Any]:
    """Hugging Face reads this, so `load_dataset(DIR)` finds the splits of each stage."""
    header: dict[str, Any] = {"tags": ["audio", "synthetic", "spoken-language-understanding"]}
    layout = FORMATS[name]
    if not layout.for_datasets:
        return header
    stages = {"default": list(splits)}
    if REAL in splits:
        stages = {STAGE_1: [split for split in splits if split != DEV], "stage2": [REAL]}
    dev = [{"split": "validation", "path": layout.files.format(DEV)}] if DEV in splits else []
    header["configs"] = [
        {
            "config_name": stage,
            "default": stage != "stage2",
            "data_files": [
                {"split": "train", "path": [layout.files.format(part) for part in parts]},
                *map(dict, dev),  # copies, or YAML would write an alias
            ],
        }
        for stage, parts in stages.items()
    ]
    if name == "webdataset":
        # Types are otherwise guessed from five clips, which may have no slots or no speaker.
        features = files(__package__).joinpath("webdataset.yaml").read_bytes()
        header["dataset_info"] = [
            {"config_name": stage, "features": yaml.safe_load(features)} for stage in stages
        ]
    return header
