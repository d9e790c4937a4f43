"""Check an installed gmagen from outside the checkout. An argument names where it must be."""

import importlib
import importlib.util
import sys
from importlib import resources
from pathlib import Path

from gmagen.models.prompts import load_templates
from gmagen.report import page

checkout = Path(__file__).parents[1]
for source in sorted((checkout / "gmagen").rglob("[!_]*.py")):
    module = importlib.import_module(".".join(source.relative_to(checkout).with_suffix("").parts))
    assert all(Path(module.__file__).is_relative_to(place) for place in sys.argv[1:]), module
for place in sys.argv[1:]:
    assert load_templates(f"{place}/gmagen/prompts") == load_templates(None)
assert load_templates(None)
assert importlib.util.find_spec("cli") is None, "the root cli.py must not be installed"
assert page.render({"name": "check"})
for name in ("exports/card.md.jinja", "exports/webdataset.yaml", "presets/paper.yaml"):
    assert resources.files("gmagen").joinpath(name).is_file(), name
print("The installed package is whole.")
