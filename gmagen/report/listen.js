// The list of clips, and the chosen one beside its sources.

const sources = new Map(run.sources.map((clip) => [clip.id, clip]));
const badge = (verdict) => html("span", { class: `badge ${verdict}` }, verdict);

function scoresOf({ filter, largest_share }) {
  const scores = [
    ["Confidence", filter.confidence?.toFixed(5), "Probability of the label's least likely token"],
    ["Copy similarity", filter.copy_similarity?.toFixed(2), `To ${isolated(filter.nearest_real)}, the nearest real clip`],
    ["From one clip", largest_share && percent(largest_share), "Largest share of its length from one source"],
  ].filter(([, value]) => value);
  return html("dl", {}, scores.map(([name, value, title]) =>
    html("div", { title }, html("dt", {}, name), html("dd", {}, value))));
}

// Draws a clip, and returns what plays it and each of its sources.
function showClip(clip) {
  const { reasons = [], votes = {}, heard, nearest_real } = clip.filter;
  const ids = [...new Set([...clip.sources, ...(clip.kinds.includes("near-copy") ? [nearest_real] : [])])];
  const held = ids.filter((id) => sources.has(id)).map((id) => sources.get(id));
  const others = ids.filter((id) => !sources.has(id));
  const fullSeconds = Math.max(...[clip, ...held].map(({ seconds }) => seconds ?? 0));
  const role = ({ id }) => (id === clip.sources[0] ? "Voice" : clip.sources.includes(id) ? "Source" : "Nearest");
  const facts = (...texts) =>
    html("span", { class: "muted" }, texts.filter(Boolean).map((text, i) => [i > 0 && " · ", theirs(text)]));
  const views = [
    track(clip, "Synthetic", facts(clip.id), fullSeconds),
    ...held.map((source, index) => track(source, `${index + 1} ${role(source)}`, [
      facts(source.id, source.speaker, source.split === "extra" && "extra audio"),
      source.spans?.length ? facts(source.intent) : labelOf(source),
    ], fullSeconds)),
  ];
  const misheard = clip.kinds.some((kind) => / (slot|intent)$/.test(kind));
  fill($("#detail"),
    html("div", { class: "summary" }, html("div", {}, badge(clip.verdict), labelOf(clip)), scoresOf(clip)),
    reasons.length > 0 && html("ul", { class: "reasons" }, reasons.map((text) => html("li", {}, text))),
    misheard && html("div", { class: "heard" }, html("span", { class: "muted" }, "The filter heard"), labelOf(heard)),
    Object.keys(votes).length > 0 && html("div", { class: "votes" }, html("span", { class: "muted" }, "Votes"),
      Object.entries(votes).map(([name, agrees]) =>
        html("span", { class: `badge ${agrees ? "kept" : "rejected"}` }, agrees ? "✓ " : "✗ ", theirs(name)))),
    views[0],
    html("div", { class: "sources" }, views.slice(1),
      others.length > 0 && muted("Sources that this page does not hold: ", others.map(isolated).join(", "))));
  return [clip, ...held].map((shown, index) => () => {
    views[index].scrollIntoView({ block: "nearest" });
    toggle(shown, views[index]);
  });
}

function showListen() {
  const list = $("#clips");
  const [intent, verdict] = [$("#intent"), $("#verdict")];
  const all = run.browsed.toSorted((a, b) => byName(a.id, b.id));
  let [shown, current, players] = [[], 0, []];

  function choose(index) {
    current = Math.max(0, Math.min(index, shown.length - 1));
    stop();
    [...list.children].forEach((item, i) => item.setAttribute("aria-selected", i === current));
    const item = list.children[current];
    list.setAttribute("aria-activedescendant", item?.id ?? "");
    if (!item) {
      players = [];
      return fill($("#detail"), muted("No clip in this page matches."));
    }
    const [least, most] = [item.offsetTop + item.offsetHeight - list.clientHeight, item.offsetTop];
    list.scrollTop = Math.min(Math.max(list.scrollTop, least), most);
    players = showClip(shown[current]);
  }

  function hear(index) {
    choose(index);
    players[0]?.();
  }

  function refill() {
    shown = all.filter((clip) =>
      (!intent.selectedIndex || clip.intent === intent.value) &&
      (!verdict.selectedIndex || [clip.verdict, ...clip.kinds].includes(verdict.value)));
    fill(list, shown.map((clip, index) =>
      html("li", { id: `clip-${index}`, role: "option", onclick: () => hear(index) },
        html("div", {}, theirs(clip.intent), badge(clip.verdict)),
        html("div", { class: "muted", dir: "auto" },
          clip.slots.map((slot) => slot.value).join(" · ") || "no slots"))));
    const total = judged + run.counts.unfiltered;
    fill($("#shown"), `${count(shown.length)} of ${counted(all.length, "clip")}`, all.length < total &&
      `, picked from ${count(total)} evenly over intents and verdicts`);
    choose(0);
  }

  const distinct = (namesOf) => [...new Set(all.flatMap(namesOf))].sort(byName);
  const kinds = distinct((clip) => clip.kinds).map((name) => option(name, name));
  fill(intent, option("", "all"), distinct((clip) => clip.intent).map((name) => option(name, isolated(name))));
  fill(verdict, option("", "all"), distinct((clip) => clip.verdict).map((name) => option(name, name)),
    kinds.length > 0 && html("optgroup", { label: "Reason" }, kinds));
  intent.onchange = verdict.onchange = refill;
  onKeys("#listen", {
    arrowdown: () => hear(current + 1),
    arrowup: () => hear(current - 1),
    space: () => players[0]?.(),
    ...Object.fromEntries([..."123456789"].map((digit) => [digit, () => players[digit]?.()])),
  });
  refill();
}

if (run.browsed.length) showListen();
else leaveEmpty("#listen", "There are no clips yet. Run `gmagen synthesize --n N`.");
