"""Formats that hold the audio inside them. Each writer makes one shard."""

import json
import tarfile
from pathlib import Path

from gmagen.audio import RATE_HZ
from gmagen.exports.clips import ExportClip

_ROW_GROUP_CLIPS = 100  # A streaming reader holds a whole group in memory.
_PAGE_CLIPS = 4  # Small pages are put together in the CPU's cache.


def write_parquet(stem: Path, clips: list[ExportClip]) -> None:
    import pyarrow as arrow  # Slow to import, and only this format needs it.
    from pyarrow import parquet

    text = arrow.string()
    features = {"audio": {"_type": "Audio", "sampling_rate": RATE_HZ}}
    schema = arrow.schema(
        {
            "audio": arrow.struct({"bytes": arrow.binary(), "path": text}),
            "id": text,
            "intent": text,
            "slots": arrow.list_(arrow.struct({"type": text, "value": text})),
            "speaker": text,
            "duration": arrow.float64(),
            "synthetic": arrow.bool_(),
        },
        {"huggingface": json.dumps({"info": {"features": features}})},
    )
    # Samples hardly compress and never repeat, so all three would only cost time.
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    path = stem.with_suffix(".parquet")
    with parquet.ParquetWriter(path, schema, write_batch_size=_PAGE_CLIPS, **plain) as writer:
        for first in range(0, len(clips), _ROW_GROUP_CLIPS):
            rows = [
                {"audio": {"bytes": Path(c.wav).read_bytes(), "path": f"{c.id}.wav"}, **c.fields()}
                for c in clips[first : first + _ROW_GROUP_CLIPS]
            ]
            writer.write_table(arrow.Table.from_pylist(rows, schema))


def write_webdataset(stem: Path, clips: list[ExportClip]) -> None:
    """Block by block, as `TarFile.addfile` copies every header and sample once more."""
    with stem.with_suffix(".tar").open("wb") as file:
        for clip in clips:
            members = {
                "wav": Path(clip.wav).read_bytes(),
                "json": json.dumps(clip.fields(), ensure_ascii=False).encode(),
            }
            for suffix, content in members.items():
                member = tarfile.TarInfo(f"{clip.id}.{suffix}")
                member.size = len(content)
                padding = bytes(-len(content) % tarfile.BLOCKSIZE)
                file.writelines([member.tobuf(tarfile.USTAR_FORMAT), content, padding])
        file.write(bytes(2 * tarfile.BLOCKSIZE))  # the end of the archive
