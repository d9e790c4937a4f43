// Marking a uniform sample of the kept clips, and the rate that follows.

function wilson(right, total) {
  const z = 1.959964;
  const centre = (right + z ** 2 / 2) / (total + z ** 2);
  const half = (z * Math.sqrt((right * (total - right)) / total + z ** 2 / 4)) / (total + z ** 2);
  return [right ? centre - half : 0, right < total ? centre + half : 1];
}

// Each mark has its own entry, so that pages of several runs, or two tabs, cannot undo each other.
function stored(clip, change) {
  const key = `gmagen-mark-${clip.key}`;
  try {
    if (change) localStorage.setItem(key, change);
    else if (change === null) localStorage.removeItem(key);
    return localStorage.getItem(key);
  } catch {
    fill($("#storage"), notice("This browser does not let the page save marks. Download them before you leave."));
    return null;
  }
}

function showRate(marks) {
  const total = marks.filter(Boolean).length;
  const right = marks.filter((mark) => mark === "right").length;
  const show = (figure, detail) => fill($("#marked"), tile("#check", "Right by your ear", figure, detail));
  $("#download").disabled = $("#clear").disabled = !total;
  if (!total) {
    show("–", "mark some clips");
    return fill($("#rate"), html("strong", {}, "–"), html("p", {}, "Nothing is marked yet."));
  }
  const [low, high] = wilson(right, total);
  const between = `${percent(low)} to ${percent(high)}`;
  const skipped = marks.findLastIndex(Boolean) + 1 - total;
  show(percent(right / total), `${between}, from ${count(total)}`);
  fill($("#rate"),
    html("strong", {}, percent(right / total)),
    html("p", {}, `${right} of ${total} right. 95% interval: ${between}.`),
    interval(right / total, low, high, ""),
    skipped > 0 && notice(`${counted(skipped, "clip")} skipped. Leaving out the hard ones flatters the rate.`));
}

function showCheck() {
  const { sample } = run;
  const question = $("#question");
  let marks = sample.map((clip) => stored(clip));
  let current = Math.max(marks.indexOf(null), 0);
  const cells = sample.map((_, index) => html("button", { tabindex: -1, onclick: () => hear(index) }));

  function draw() {
    const clip = sample[current];
    fill(question, muted(`Clip ${current + 1} of ${sample.length}`), labelOf(clip),
      clip.problem && notice(clip.problem));
    $("#hear").disabled = $("#right").disabled = $("#wrong").disabled = !clip.sound;
    cells.forEach((cell, index) => {
      cell.className = marks[index] ?? "";
      cell.textContent = { right: "✓", wrong: "✗" }[marks[index]] ?? "";
      cell.setAttribute("aria-label", `Clip ${index + 1}, ${marks[index] ?? "not marked"}`);
      cell.setAttribute("aria-current", index === current);
    });
    showRate(marks);
  }

  function hear(index) {
    current = Math.max(0, Math.min(index, sample.length - 1));
    draw();
    play(sample[current], question);
  }

  function mark(answer) {
    if (!sample[current].sound) return;
    stored(sample[current], (marks[current] = answer));
    if (answer && current + 1 < sample.length) hear(current + 1);
    else draw();
  }

  const actions = {
    space: ($("#hear").onclick = () => toggle(sample[current], question)),
    r: ($("#right").onclick = () => mark("right")),
    w: ($("#wrong").onclick = () => mark("wrong")),
    u: ($("#unmark").onclick = () => mark(null)),
    arrowleft: () => hear(current - 1),
    arrowright: () => hear(current + 1),
  };
  onKeys("#check", actions);
  $("#clear").onclick = () => {
    if (!confirm("Clear every mark in this sample?")) return;
    marks = sample.map((clip) => stored(clip, null));
    current = 0;
    draw();
  };
  $("#download").onclick = () => {
    const lines = sample.flatMap(({ id, intent, slots }, index) =>
      marks[index] ? `${JSON.stringify({ id, intent, slots, right: marks[index] === "right" })}\n` : []);
    html("a", { href: URL.createObjectURL(new Blob(lines)), download: "marks.jsonl" }).click();
  };
  fill($("#sampling"), `Drawn uniformly from the ${counted(run.counts.kept, "kept clip")}, in random order, ` +
    "with their scores hidden. Mark as many as you have time for.");
  fill($("#marks"), cells);
  draw();
}

if (run.sample.length) showCheck();
else leaveEmpty("#check", judged ? "The filter kept no clips." : "No clips are kept yet. Run `gmagen filter`.");
