"""Opening a run: its lock, and the settings that this command will use."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from gmagen import config, ranks, ui
from gmagen.cluster import Cluster
from gmagen.config import Flat
from gmagen.errors import GmagenError
from gmagen.files import digest
from gmagen.locks import Part, RunLock
from gmagen.store import Run, read_versioned
from gmagen.workers import Workers


def settings_without_run(config_file: Path | None, flags: Flat) -> config.Settings:
    local, named, flags = _read_sources(config_file, flags)
    return config.build((local or {}) | named | flags)


@contextmanager
def open_run(
    config_file: Path | None,
    flags: Flat,
    *,
    starts: bool = False,
    trains: bool = False,
    jobs: int | None = None,
    part: str | None = None,
    cluster: str | None = None,
) -> Iterator[Run]:
    """Lock a run and work out its settings. Only a command that `starts` one may create it.

    Only one that `trains` one model, and does nothing else, may run under `accelerate launch`.
    """
    if ranks.count() > 1 and not trains:
        raise GmagenError("Only train-l2t and train-t2a run under a launcher. Use --jobs instead.")
    if jobs and cluster:
        raise GmagenError("Pass --jobs or --cluster, not both. A cluster has its own workers.")
    own_part = Part.parse(part) if part is not None else None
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
    with ExitStack() as stack:
        dask = stack.enter_context(closing(Cluster(cluster))) if cluster is not None else None
        folder = folder.absolute() if dask else folder  # Its workers run in other folders.
        folder.mkdir(parents=True, exist_ok=True)
        lock = RunLock(folder, own_part)
        if not ranks.own():
            stack.enter_context(lock.held())
        saved = read_versioned(saved_path) if saved_path.exists() else None
        if saved and "data" not in flags:
            chosen = _apply_edits(saved["settings"], saved["config_file"], local) | named | flags
        # A device belongs to a machine, and a later stage's seed to that stage alone.
        kept = {name: value for name, value in chosen.items() if name not in ("run", "device")}
        if saved and not starts and "seed" in flags:
            kept["seed"] = saved["settings"].get("seed", 0)
        seen = local if local is not None or not saved else saved["config_file"]
        settings = config.build(chosen | {"run": str(folder)})
        stack.enter_context(lock.joined(digest(settings.model_dump(exclude={"run", "device"}))))
        workers = Workers(_devices(settings.device, jobs, bool(dask)), jobs, dask)
        stack.callback(workers.stop_helpers)
        # This process need not have the device that a cluster's workers have.
        device = config.AUTO if dask and workers.devices != ["cpu"] else workers.devices[0]
        if ranks.count() > 1:
            ranks.join(on_cpu=device == "cpu")
            ui.messages.quiet = ui.output.quiet = ranks.own() > 0
        to_save = None if ranks.own() else {"settings": kept, "config_file": seen}
        try:
            yield Run(settings.model_copy(update={"device": device}), to_save, workers, lock)
        except KeyboardInterrupt:
            ui.note("Interrupted. Run the same command again to resume.")
            raise


def _devices(listed: str, jobs: int | None, on_cluster: bool) -> list[str]:
    devices = [name.strip() for name in listed.split(",")]
    if not all(devices):
        raise GmagenError(f"--device takes names with commas between them, not {listed!r}.")
    if len(devices) > 1 and on_cluster:
        raise GmagenError("With --cluster, name one device, and give each Dask worker one GPU.")
    if ranks.count() > 1 and devices[0] not in (config.AUTO, "cpu", "cuda"):
        raise GmagenError("The launcher gives each process its GPU. Leave --device out.")
    if jobs and jobs < len(devices):
        raise GmagenError(f"--jobs {jobs} is too few for {len(devices)} devices.")
    return devices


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
