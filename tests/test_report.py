"""The report's content, and the page itself in headless Chromium."""

import base64
import io
import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import soundfile
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from gmagen import audio
from gmagen.files import read_json, read_jsonl, write_json, write_jsonl
from gmagen.report import clips, media, page, tallies
from gmagen.stages import filter as filter_stage

MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><!--<script> {{7*7}} & `${7*7}`"
LOG_SOUNDS = """
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (when, offset, length) {
  const facts = JSON.stringify([offset, length, this.buffer.duration]);
  this.addEventListener("ended", () => console.log(facts));
  start.call(this, when, offset, length);
};
"""
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def content_of(run):
    text = (run / "report.html").read_text()
    return json.loads(re.search(r'type="application/json">(.*?)</script>', text)[1])


def decoded(uri):
    return io.BytesIO(base64.b64decode(uri.partition(",")[2]))


def clip(intent, *slots, reasons=(), **fields):
    """The fields of a filtered row that a test cares about. Slots are (type, value)."""
    slots = [{"type": kind, "value": value} for kind, value in slots]
    spans = [s | {"start_s": 0.2 * i, "end_s": 0.2 * i + 0.2} for i, s in enumerate(slots)]
    heard = {"intent": intent, "slots": [{"type": "room", "value": "loft"}]}
    verdict = {"passed": not reasons, "reasons": list(reasons), "heard": heard, "confidence": 0.125}
    return {"intent": intent, "slots": slots, "spans": spans, "filter": verdict, **fields}


def pretend_filtered(run, wanted, seconds=1.0):
    """Makes the run hold these clips, all with the same noise for sound."""
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, int(seconds * audio.RATE_HZ))
    (run / "synthetic/noise.wav").write_bytes(audio.wav_bytes(noise))
    base = read_jsonl(run / "synthetic/manifest.jsonl")[0]
    base |= {"audio": "../synthetic/noise.wav", "duration": seconds}
    rows = [base | {"id": f"syn-{i:06d}"} | row for i, row in enumerate(wanted)]
    for name, passed in (("manifest", True), ("rejected", False)):
        chosen = [row for row in rows if row["filter"]["passed"] == passed]
        write_jsonl(run / f"filtered/{name}.jsonl", chosen)
    for stage in ("synthetic", "filtered"):
        path = run / stage / "stage.json"
        write_json(path, read_json(path) | {"summary": {"clips": len(rows)}})


@pytest.fixture
def report(run, gmagen):
    def write(*arguments):
        assert gmagen("report", *arguments) is None
        return content_of(run)

    return write


def test_run_ends_with_the_report(run, gmagen):
    assert gmagen("run", "--n", 14) is None
    content = content_of(run)
    assert len(content["browsed"]) == 14
    assert content["notices"] == []
    assert [len(curve["dev_error"]) for curve in content["curves"]] == [9, 9, 9]
    drawn_on = {source for row in content["browsed"] for source in row["sources"]}
    assert drawn_on <= {row["id"] for row in content["sources"] if "sound" in row}
    assert str(run.parent) not in (run / "report.html").read_text()


def test_a_run_that_keeps_too_few_still_gets_its_report(run, gmagen, monkeypatch):
    monkeypatch.setattr(
        filter_stage, "verdict", lambda *_: {"passed": False, "reasons": ["unclear"]}
    )
    assert "Kept 0 of 1" in gmagen("run", "--keep", 1)
    assert content_of(run)["reasons"] == [["unclear", 12]]


def test_report_loads_no_model_library(run):
    code = (
        "import sys, gmagen.cli; gmagen.cli.app(['report'], standalone_mode=False);"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert (run / "report.html").exists()


def test_counts_cover_every_clip_and_only_real_training_clips(run, report, corpus, monkeypatch):
    monkeypatch.setattr(clips, "BROWSED_CLIPS", 2)
    twice = clip("paint", ("room", "hall"), ("room", "hall"))
    faulty = clip("paint", ("room", "hall"), reasons=["wrong slot: a", "wrong slot: b", "misread"])
    pretend_filtered(run, [twice] * 3 + [faulty] * 2 + [clip("stop")])
    content, train = report(), read_jsonl(corpus / "train.jsonl")
    halls = sum({"type": "room", "value": "hall"} in row["slots"] for row in train)
    assert content["counts"] == {"real": 30, "kept": 4, "rejected": 2, "unfiltered": 0}
    assert [["hall", "room"], halls, 3, 2, 0] in content["tables"]["values"]["rows"]
    assert (content["tables"]["values"]["covered"], content["tables"]["values"]["real"]) == (1, 7)
    assert content["reasons"] == [["wrong slot", 2], ["misread", 2]]


def test_a_rare_intent_and_a_rare_fault_can_be_heard(run, report, monkeypatch):
    monkeypatch.setattr(clips, "BROWSED_CLIPS", 5)
    common = [clip("paint")] * 200 + [clip("paint", reasons=["unclear"])] * 200
    pretend_filtered(run, [*common, clip("stop"), clip("paint", reasons=["silent"])], 0.2)
    heard = {(row["intent"], *row["kinds"]) for row in report()["browsed"]}
    assert heard == {("paint",), ("stop",), ("paint", "unclear"), ("paint", "silent")}


def test_the_sample_is_uniform_even_when_room_is_short():
    kept = [
        clip("rare" if i < 2 else "common", id=f"syn-{i}", duration=1 if i % 2 else 50)
        for i in range(20)
    ]
    draws = [clips.draw_sample(kept, seed, 5.5 * media.sound_bytes(50)) for seed in range(2000)]
    assert {len(drawn) for drawn in draws} == {5}
    for picks in ([row for drawn in draws for row in drawn], [drawn[0] for drawn in draws]):
        counts, expected = Counter(row["id"] for row in picks), len(picks) / len(kept)
        chi_square = sum((counts[row["id"]] - expected) ** 2 / expected for row in kept)
        assert chi_square < 43.8  # p = 0.001, with 19 degrees of freedom


def test_the_sample_has_only_kept_clips_and_follows_the_seed(run, report):
    pretend_filtered(run, [clip("paint"), clip("stop", reasons=["unclear"])] * 150, 0.2)
    first, again, other = report()["sample"], report()["sample"], report("--seed", 1)["sample"]
    assert len({row["id"] for row in first}) == 100
    assert {row["intent"] for row in first} == {"paint"}
    assert first == again != other


def test_the_longest_clips_and_labels_fit_the_limit(run, report, monkeypatch):
    assert page.MAX_BYTES < 20_000_000
    monkeypatch.setattr(page, "MAX_BYTES", 5_000_000)
    monkeypatch.setattr(tallies, "_TABLE_BYTES", 200_000)
    wanted = [
        clip(f"{i}" + "意" * 990, *((f"{i}.{j}" + "<" * 990, "😀" * 1000) for j in range(8)))
        for i in range(120)
    ]
    pretend_filtered(run, wanted, audio.MAX_CLIP_S)
    content = report()
    assert 4_000_000 < (run / "report.html").stat().st_size <= page.MAX_BYTES
    assert content["browsed"] and content["sample"]
    assert all("sound" in row for row in content["browsed"] + content["sample"])
    assert content["tables"]["values"]["unlisted"] > 0


@pytest.mark.parametrize("seconds", [audio.MIN_CLIP_S, 0.937, 7.3])
def test_sound_keeps_its_timing_and_its_size_is_known(seconds):
    samples = np.random.default_rng(0).normal(0, 0.01, int(seconds * audio.RATE_HZ))
    samples[1000] = 0.9
    uri = media.sound(samples)
    heard, _ = soundfile.read(decoded(uri))
    assert (len(heard), heard.argmax()) == (len(samples), 1000)
    assert len(uri) <= media.sound_bytes(seconds)


def test_a_spectrogram_shows_a_tone_at_its_time_and_pitch():
    time = np.arange(2 * audio.RATE_HZ) / audio.RATE_HZ
    tone = np.sin(2 * np.pi * 2000 * time) * np.exp(-(((time - 0.5) / 0.02) ** 2))
    picture = np.asarray(Image.open(decoded(media.spectrogram(tone))).convert("L"))
    place = np.argwhere(picture > 200).mean(0) / picture.shape
    assert place == pytest.approx([1 - 2000 / 8000, 0.5 / 2], abs=0.01)


def test_a_source_has_one_span_for_each_slot_within_its_sound(run, report):
    sources = report()["sources"]
    assert any(" " in slot["value"] for row in sources for slot in row["slots"])
    for row in sources:
        labelled = sorted((slot["type"], slot["value"]) for slot in row["slots"])
        assert sorted((span["type"], span["value"]) for span in row["spans"]) == labelled
        times = [span[end] for span in row["spans"] for end in ("start_s", "end_s")]
        assert [0, *times, row["seconds"]] == pytest.approx(sorted([0, *times, row["seconds"]]))


def test_audio_that_is_gone_or_changed_is_said_to_be(run, report, corpus, configure):
    configure(data="gone.jsonl")  # or the run would find the audio again through its manifest
    real = read_jsonl(run / "tokens/clips.jsonl")
    real[0]["audio"], real[1]["audio"] = str(run / "gone.flac"), str(corpus / "test0.flac")
    write_jsonl(run / "tokens/clips.jsonl", real)
    pretend_filtered(run, [clip("stop", sources=["train0", "train1"], audio="gone.wav")])
    content = report()
    rows = content["sample"] + content["browsed"] + content["sources"]
    for row, word in zip(rows, ["missing", "missing", "moved", "changed"], strict=True):
        assert word in row["problem"] and "sound" not in row


def test_another_runs_sources_are_not_mistaken_for_this_ones(run, report):
    record = read_json(run / "t2a/stage.json")
    record["made_from"]["copied"] = True
    write_json(run / "t2a/stage.json", record)
    content = report()
    assert content["browsed"] and not content["sources"]


def test_stale_stages_are_shown_with_a_notice(run, gmagen, report, configure):
    assert gmagen("synthesize", "--n", 15) is None
    content = report()
    assert "number of synthetic clips changed" in content["notices"][0]
    assert (content["counts"]["unfiltered"], len(content["browsed"])) == (3, 15)
    configure(l2t={"lora_rank": 4})
    assert report()["notices"][0].startswith("l2t is stale: l2t.lora_rank changed from 16 to 4")


def test_a_run_with_no_tokens_is_refused(run, gmagen):
    shutil.rmtree(run / "tokens")
    assert "gmagen tokenize" in gmagen("report")
    assert not (run / "report.html").exists()


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        give_up = pytest.fail if os.environ.get("GMAGEN_REQUIRE_CHROMIUM") else pytest.skip
        give_up("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)


@pytest.fixture
def show(browser, run, report):
    """Writes the report and opens it. Any error, or any request for another file, fails."""
    address, faults = (run / "report.html").as_uri(), []
    with browser.new_context(offline=True) as context:
        context.add_init_script(LOG_SOUNDS)
        tab = context.new_page()
        tab.on("pageerror", faults.append)
        tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
        tab.on("request", lambda sent: sent.url != address and faults.append(sent.url))

        def load():
            report()
            tab.goto(address)
            return tab

        yield load
        assert not re.search(r"NaN|undefined|Infinity|\[object", tab.inner_html("main"))
    assert not faults


def played(tab, action):
    """The start, played length and whole length of the sound that an action plays to its end."""
    with tab.expect_console_message() as logged:
        action()
    return json.loads(logged.value.text)


def test_clips_are_filtered_and_played_beside_their_sources(run, show):
    wrong = clip("paint", ("colour", "red"), ("room", "hall"), reasons=["wrong slot: room hall"])
    wrong["sources"] = ["train3", "train4"]
    wrong["filter"]["votes"] = {"mel": True, "<b>x@4": False}
    pretend_filtered(
        run, [clip("stop"), clip("paint"), clip("stop", reasons=["unclear"]), wrong], 3
    )
    tab = show()
    listed, detail = tab.locator("#clips li"), tab.locator("#detail")
    expect(listed).to_have_count(4)
    tab.select_option("#verdict", "rejected")
    expect(listed).to_have_count(2)
    tab.select_option("#intent", "paint")
    expect(listed).to_have_count(1)
    for text in ("wrong slot: room hall", "0.12500", "loft", "train3", "✓ mel", "✗ <b>x@4"):
        expect(detail).to_contain_text(text)
    expect(tab.locator("#keep tr", has_text="1 of 2")).to_contain_text("100%")
    expect(tab.locator("#keep tr", has_text="<b>x@4")).to_contain_text("0/1")
    assert detail.locator("img").evaluate_all("all => all.map(i => i.naturalHeight)") == [128] * 3

    picture, span = detail.locator("img").first, detail.locator(".spans button").nth(1)
    whole, part = picture.bounding_box(), span.bounding_box()
    assert (part["x"] - whole["x"]) / whole["width"] == pytest.approx(0.2 / 3, abs=0.005)
    assert played(tab, span.click) == pytest.approx([0.2, 0.2, 3], abs=0.002)
    source = next(row for row in content_of(run)["sources"] if row["id"] == "train4")
    heard = played(tab, lambda: tab.keyboard.press("2"))
    assert heard == pytest.approx([0, source["seconds"], source["seconds"]], abs=0.002)

    tab.select_option("#verdict", "unclear")
    expect(detail).to_have_text("No clip in this page matches.")
    tab.select_option("#intent", "")
    tab.select_option("#verdict", "")
    tab.keyboard.press("ArrowDown")
    expect(detail).to_contain_text("syn-000001")


def test_marks_give_a_rate_and_survive_a_reload_but_not_new_clips(run, show):
    pretend_filtered(run, [clip("paint")] * 12)
    tab = show()
    tab.click("nav >> text=Check")
    for key in "rrrrwrrrw":
        tab.keyboard.press(key)
    # The key in R's place, on an Arabic keyboard.
    tab.dispatch_event("#check", "keydown", {"key": "ق", "code": "KeyR"})
    wilson = "8 of 10 right. 95% interval: 49% to 94%"
    expect(tab.locator("#rate")).to_contain_text(wilson)
    expect(show().locator("#rate")).to_contain_text(wilson)
    expect(tab.locator("#question")).to_contain_text("Clip 11 of 12")
    with tab.expect_download() as download:
        tab.click("#download")
    marks = read_jsonl(download.value.path())
    assert [row["id"] for row in marks] == [row["id"] for row in content_of(run)["sample"][:10]]
    assert [index for index, row in enumerate(marks) if not row["right"]] == [4, 8]
    tab.click("#marks button >> nth=4")
    tab.click("#unmark")
    expect(tab.locator("#rate")).to_contain_text(re.compile("8 of 9 right.*1 clip skipped"))
    pretend_filtered(run, [clip("paint")] * 12, seconds=0.5)
    expect(show().locator("#rate")).to_contain_text("Nothing is marked")


def test_marking_works_where_the_browser_saves_nothing(run, show):
    pretend_filtered(run, [clip("paint")] * 2)
    tab = show()
    tab.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full') } }")
    tab.click("#wrong")
    expect(tab.locator("#rate")).to_contain_text("0 of 1 right. 95% interval: 0% to 79%")
    expect(tab.locator("#storage")).to_contain_text("Download them")


def test_labels_stay_text_and_keep_their_direction(run, show):
    marked_up = clip(MARKUP, (MARKUP, MARKUP), reasons=[f"wrong slot: {MARKUP}"], id=f"b{MARKUP}")
    arabic = clip("__proto__", ("غرفة", "المطبخ"), ("颜色", "أحمر 2"), id="a")
    pretend_filtered(run, [marked_up, arabic])
    tab = show()
    first, second = (chip.bounding_box() for chip in tab.locator("#question .chip").all())
    assert first["x"] > second["x"]
    expect(tab.locator("#question .chip")).to_have_text(["غرفة المطبخ", "颜色 أحمر 2"])
    tab.select_option("#intent", MARKUP)
    for place in ("#clips", ".summary", ".reasons", ".spans >> nth=0", "#names", "#keep"):
        expect(tab.locator(place)).to_contain_text(MARKUP)
    tab.fill("#find", "颜色")
    expect(tab.locator("#names tbody tr")).to_have_count(1)
    expect(tab.locator("img[src=x]")).to_have_count(0)
    assert tab.title().endswith("gmagen report")


def test_curves_and_gain_are_plotted_until_the_clips_change(run, show, gmagen, corpus):
    assert gmagen("evaluate", "--test", corpus / "test.jsonl") is None
    tab, arms = show(), read_json(run / "evaluation.json")["arms"]
    expect(tab.locator("#training circle")).to_have_count(3 * (8 + 9))
    expect(tab.locator("#gain .interval")).to_have_count(2 * 4)
    expect(tab.locator("#gain tbody tr").first).to_contain_text(f"{arms['real']['slu_f1']:.3f}")
    expect(tab.locator(".notice")).to_have_count(0)
    pretend_filtered(run, [clip("stop")] * 13)
    expect(show().locator("#gain .notice")).to_contain_text("measured on other clips")


def test_the_page_says_which_command_comes_next(run, show):
    expect(show().locator("#gain")).to_contain_text("gmagen evaluate")
    shutil.rmtree(run / "filtered")
    tab = show()
    expect(tab.locator("#clips .unfiltered")).to_have_count(12)
    expect(tab.locator("#check")).to_contain_text("gmagen filter")
    for stage in ("synthetic", "listener", "l2t", "t2a"):
        shutil.rmtree(run / stage)
    expect(show().locator("#overview .notice")).to_contain_text("gmagen train-l2t")
    expect(tab.locator("#names tbody tr")).to_have_count(7)
