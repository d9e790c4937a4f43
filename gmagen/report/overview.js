// The headline figures.

const outcomeOf = (gain) => (!gain.significant ? "no clear gain" : gain.gain > 0 ? "better" : "worse");
const toneOf = (gain) => (!gain.significant ? "" : gain.gain > 0 ? "good" : "bad");
const tile = (section, title, figure, detail, tone = "") =>
  html("a", { class: "card", href: section },
    html("span", { class: "muted" }, title),
    html("strong", { class: tone }, figure),
    html("span", { class: "muted" }, detail));

function duration(seconds) {
  if (seconds < 120) return `${seconds.toFixed(0)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function gainTiles(evaluation) {
  if (!evaluation) return tile("#gain", "Gain", "–", "not measured");
  if (evaluation.stale) return tile("#gain", "Gain", "–", "measured on other clips");
  return evaluation.gains.filter(({ over }) => ["real", "classical"].includes(over)).map(({ over, by_metric }) => {
    const gain = by_metric[evaluation.headline];
    const title = `${evaluation.metrics[evaluation.headline]} vs ${over}`;
    return tile("#gain", title, signed(gain.gain), gain.significant ? range(gain) : outcomeOf(gain), toneOf(gain));
  });
}

function showOverview() {
  const { intents, values } = run.tables;
  const [names, noun] = values.real ? [values, "slot values"] : [intents, "intents"];
  const kept = judged ? `${percent(run.counts.kept / judged)} of ${count(judged)}` : "not filtered";
  fill($("#overview"),
    run.notices.map((text) => notice(withCode(text), " This page shows what the run holds now.")),
    !run.filtration && notice("Filtration is off, so every clip is kept whatever its faults."),
    html("div", { class: "tiles" },
      tile("#coverage", "Real training clips", count(run.counts.real),
        `${duration(run.real_s)}, ${counted(intents.real, "intent")}`),
      tile("#keep", `${capital(usableName)} clips`, count(run.counts[run.usable]),
        `${duration(run.usable_s)}, ${kept}`),
      tile("#coverage", `Real ${noun} covered`, percent(names.covered / names.real),
        `${count(names.covered)} of ${count(names.real)}`),
      html("div", { id: "marked" }, tile("#check", "Right by your ear", "–", "no clips to mark")),
      gainTiles(run.evaluation)));
}

showOverview();
