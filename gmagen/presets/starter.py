"""`gmagen init`: a gmagen.yaml to start from."""

import json
from collections.abc import Iterator

import yaml

from gmagen import config, ui
from gmagen.errors import GmagenError

_HEADER = """\
# Settings for gmagen. A line that is commented out shows the default: remove its "# " to change it.
# Models are Hugging Face ids or local folders. Paths are relative to this file.
"""
_COMMENT_COLUMN = 44


def write_starter(preset: str) -> None:
    settings = config.build({"preset": preset})
    chosen = {"preset", "filter.members", *config.MODELS, *config.read_preset(preset)}
    text = "\n".join([_HEADER, *_lines(settings, chosen, ""), ""])
    try:
        with config.CONFIG_FILE.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError as error:
        raise GmagenError(f"{config.CONFIG_FILE} already exists. Move it away first.") from error
    ui.note(f"Wrote {config.CONFIG_FILE}. Set `data:` in it, and try `gmagen doctor`.")


def _lines(section: config.Section, chosen: set[str], prefix: str) -> Iterator[str]:
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if isinstance(value, config.Section):
            yield f"\n# {field.description}\n{name}:"
            yield from (f"  {line}" for line in _lines(value, chosen, f"{name}."))
            continue
        line = f"{name}:" if value is None else yaml.safe_dump({name: value}).strip()
        line = f"{name}: {json.dumps(value)}" if isinstance(value, list) else line  # on one line
        line = line if prefix + name in chosen else f"# {line}"
        comment = f"  # {field.description}" if field.description else ""
        yield (line.ljust(_COMMENT_COLUMN - 2 * bool(prefix)) + comment).rstrip()
