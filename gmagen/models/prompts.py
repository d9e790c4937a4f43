"""Prompt templates for the label-to-token LM."""

import string
from importlib import resources
from pathlib import Path

from gmagen.config import read_yaml
from gmagen.errors import GmagenError, raise_problems
from gmagen.records import Label

_FIELDS = {"intent", "slots"}


def load_templates(source: str | None) -> list[str]:
    """From a YAML file, from every one in a folder, or by default from the package."""
    path = Path(source or str(resources.files("gmagen.prompts")))
    templates: list[str] = []
    problems = []
    for file in sorted(path.glob("*.y*ml")) if path.is_dir() else [path]:
        listed = read_yaml(file).get("templates")
        if not isinstance(listed, list):
            raise GmagenError(f"{file} must hold a list named `templates`.")
        problems += [f"{file}: {template!r}" for template in listed if not _is_valid(template)]
        templates += listed
    raise_problems("A prompt must be text with {intent}, {slots} and no other field", problems)
    if not templates:
        raise GmagenError(f"{path} holds no prompt templates.")
    return templates


def _is_valid(template: object) -> bool:
    if not isinstance(template, str):
        return False
    try:
        fields = [part[1:] for part in string.Formatter().parse(template) if part[1] is not None]
    except ValueError:
        return False
    return set(fields) == {(name, "", None) for name in _FIELDS}


def fill(template: str, label: Label) -> str:
    slots = ", ".join(f"{slot.type} {slot.value}" for slot in label.slots)
    return template.format(intent=label.intent, slots=slots or "none")
