// Real against synthetic counts of each intent, slot type and value.

const LISTED_NAMES = 200;
const keepRate = (row) => (row.judged ? row.kept / row.judged : 2);
const ORDERS = new Map([
  ["commonest in real", (a, b) => b.real - a.real || b.usable - a.usable],
  [`fewest ${usableName}`, (a, b) => a.usable - b.usable || b.real - a.real],
  ...(judged ? [["lowest keep rate", (a, b) => keepRate(a) - keepRate(b) || b.judged - a.judged]] : []),
  ["name", (a, b) => byName(a.name, b.name)],
]);
const mostOf = (rows, name) => rows.reduce((most, row) => Math.max(most, row[name]), 1);

function scatter(rows) {
  const points = new Map();
  for (const row of rows) {
    const place = `${row.real} real, ${row.usable} ${usableName}`;
    points.set(place, { row, others: (points.get(place)?.others ?? -1) + 1 });
  }
  const [mostReal, mostUsable] = [mostOf(rows, "real"), mostOf(rows, "usable")];
  const ratio = run.counts[run.usable] / run.counts.real;
  const end = Math.min(mostReal, mostUsable / ratio);
  const even = [...Array(41).keys()].map((step) => (end + 1) ** (step / 40) - 1);
  const axes = [countAxis(mostReal, "Real clips"), countAxis(mostUsable, `${capital(usableName)} clips`)];
  return plot("Real against synthetic clips for each name", 400, 340, ...axes, (x, y) => [
    svg("polyline", { class: "guide", points: even.map((real) => [x(real), y(real * ratio)]).join(" ") }),
    [...points].map(([place, { row, others }]) =>
      svg("circle", {
        cx: x(row.real),
        cy: y(row.usable),
        r: (points.size > 300 ? 2 : 4) + Math.log10(others + 1) * 1.5,
        class: row.usable ? "point" : "point bad",
      }, svg("title", {}, `${isolated(row.name)}${others ? ` and ${others} more` : ""}: ${place}`))),
  ]);
}

function showCoverage() {
  const [kind, order, find] = [$("#kind"), $("#order"), $("#find")];
  const folded = (text) => text.normalize("NFKC").toLowerCase();

  function draw() {
    const all = rowsOf(kind.value);
    const { real, covered, unlisted } = run.tables[kind.value];
    const rows = all.filter(({ name, type = "" }) => folded(`${type} ${name}`).includes(folded(find.value.trim())));
    rows.sort(ORDERS.get(order.value));
    const [realClips, usableClips] = [run.counts.real, run.counts[run.usable] || 1];
    const full = Math.max(mostOf(all, "real") / realClips, mostOf(all, "usable") / usableClips);
    const legend = [html("span", { class: "key real" }, "real"), html("span", { class: "key" }, usableName)];
    fill($("#scatter"), scatter(rows), muted("Dashed: the same share of clips in both. Red: not covered."));
    fill($("#names"), table(
      ["Name", legend, "Real", capital(usableName), "Keep rate"],
      rows.slice(0, LISTED_NAMES).map((row) => [
        [theirs(row.name), " ", row.type && html("small", { class: "muted" }, theirs(row.type))],
        [bar(row.real / realClips / full, "real thin"), bar(row.usable / usableClips / full, "thin")],
        count(row.real),
        html("span", { class: row.usable ? "" : "bad" }, count(row.usable)),
        row.judged ? percent(row.kept / row.judged) : "–",
      ])));
    fill($("#listed"), `${count(covered)} of the ${count(real)} in real clips have a ${usableName} clip. `,
      rows.length > LISTED_NAMES && `The first ${LISTED_NAMES} of ${count(rows.length)} are listed. `,
      unlisted > 0 && `The page has no room for the ${count(unlisted)} rarest.`);
  }

  const kinds = [["values", "slot values"], ["types", "slot types"], ["intents", "intents"]];
  fill(kind, kinds.filter(([name]) => run.tables[name].rows.length).map((pair) => option(...pair)));
  fill(order, [...ORDERS.keys()].map((name) => option(name, name)));
  fill($("#novelty"), `${counted(run.labels, "distinct label")} among the ${usableName} clips; ` +
    `${count(run.new_labels)} of them in no real training clip`);
  kind.onchange = order.onchange = find.oninput = draw;
  draw();
}

showCoverage();
