"""Opening a run: its lock, and the settings that this command will use."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from gmagen import config
from gmagen.config import Flat
from gmagen.errors import GmagenError
from gmagen.store import Run, read_versioned


def settings_without_run(config_file: Path | None, flags: Flat) -> config.Settings:
    local, named, flags = _read_sources(config_file, flags)
    return config.build((local or {}) | named | flags)


@contextmanager
def open_run(config_file: Path | None, flags: Flat, *, starts: bool = False) -> Iterator[Run]:
    """Lock a run and work out its settings. Only a command that `starts` one may create it."""
    local, named, flags = _read_sources(config_file, flags)
    chosen = (local or {}) | named | flags
    folder = Path(config.build(chosen).run)
    saved_path = folder / "run.json"
    if not saved_path.exists() and not (starts and "data" in chosen):
        raise GmagenError(
            "Name the data: pass DATA, or set `data:` in gmagen.yaml."
            if starts
            else f"{folder} holds no run. Run `gmagen tokenize` first, or pass --run DIR."
        )
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout as error:
        raise GmagenError(f"Another gmagen command is using {folder}.") from error
    with lock:
        saved = read_versioned(saved_path) if saved_path.exists() else None
        if saved and "data" not in flags:
            chosen = _apply_edits(saved["settings"], saved["config_file"], local) | named | flags
        # A device belongs to a machine, and a later stage's seed to that stage alone.
        kept = {name: value for name, value in chosen.items() if name not in ("run", "device")}
        if saved and not starts and "seed" in flags:
            kept["seed"] = saved["settings"].get("seed", 0)
        seen = local if local is not None or not saved else saved["config_file"]
        settings = config.build(chosen | {"run": str(folder)})
        yield Run(settings, {"settings": kept, "config_file": seen})


def _read_sources(config_file: Path | None, flags: Flat) -> tuple[Flat | None, Flat, Flat]:
    """What gmagen.yaml sets (None if there is none), what --config sets, and the flags."""
    flags = config.anchor_paths({k: v for k, v in flags.items() if v is not None}, Path.cwd())
    local = config.read_config(config.CONFIG_FILE) if config.CONFIG_FILE.exists() else None
    named = config.read_config(config_file) if config_file else {}
    wanted = ((local or {}) | named | flags).get("preset")
    for path, flat in ((config.CONFIG_FILE, local or {}), (config_file, named)):
        own = flat.get("preset", wanted)
        # A file from `gmagen init` spells out its preset, and would quietly undo another.
        if own != wanted and flat.keys() & (config.read_preset(own) | config.read_preset(wanted)):
            raise GmagenError(
                f"{path} is written for the preset {own}, and would override parts of {wanted}. "
                f"Remove its `preset:` line to mix the two, or move it away and run "
                f"`gmagen init --preset {wanted}`."
            )
    return local, named, flags


def _apply_edits(settings: Flat, before: Flat | None, now: Flat | None) -> Flat:
    """A run keeps its settings, but follows what was edited in gmagen.yaml since it last looked."""
    if now is None:
        return settings
    before = before or {}
    kept = {k: v for k, v in settings.items() if k in now or k not in before}
    return kept | {k: v for k, v in now.items() if k == "device" or before.get(k) != v}
