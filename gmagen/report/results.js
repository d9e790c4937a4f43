// Keep rates, training curves and the measured gain.

function shareCard(title, rows, kind) {
  const cells = rows.map(([name, part, whole]) =>
    [theirs(name), bar(part / whole, kind), percent(part / whole),
      html("span", { class: "muted" }, `${count(part)}/${count(whole)}`)]);
  return rows.length > 0 && card(title, html("div", { class: "scroll shares", tabindex: 0 }, table(null, cells)));
}

function showKeepRates() {
  const rates = (kind, order) =>
    rowsOf(kind).filter((row) => row.judged).sort(order).map((row) => [row.name, row.kept, row.judged]);
  const lowest = ORDERS.get("lowest keep rate");
  fill($("#keep .body"),
    shareCard("Kept, by intent", rates("intents", lowest), "good"),
    shareCard("Kept, by slot type", rates("types", lowest), "good"),
    run.tables.types.rows.length > 0 &&
      shareCard("Kept, by number of slots", rates("lengths", ORDERS.get("name")), "good"),
    shareCard("Reasons among rejected clips", run.reasons.map((pair) => [...pair, run.counts.rejected]), "bad"),
    run.ballots.length > 0 && voteCards());
}

// Members that err on different clips leave few in the top row and the bottom one.
function voteCards() {
  const clips = (test) => run.ballots.filter(test).reduce((sum, ballot) => sum + ballot.clips, 0);
  const members = run.ballots[0].votes.map(([name]) => name);
  const all = clips(() => true);
  const agreeing = ({ votes }) => votes.filter(([, agrees]) => agrees).length;
  return [
    shareCard("Heard the label, by member", members.map((name, at) =>
      [name, clips(({ votes }) => votes[at][1]), all]), "good"),
    shareCard("Clips, by how many members were right", [...Array(members.length + 1).keys()].map((number) =>
      [`${number} of ${members.length}`, clips((ballot) => agreeing(ballot) === number), all]), "good"),
  ];
}

// Two plots, as a stage's dev error need not be in the units of its loss.
function curveCard({ title, best, train_loss, dev_error }) {
  const steps = [0, 1, ...[...train_loss, ...dev_error].map(([step]) => step)];
  const curve = (name, points, kind, stepTitle) => {
    const axes = [linearAxis(steps, 5, stepTitle), linearAxis(points.map(([, value]) => value), 4, name)];
    return points.length > 0 && plot(`${title}: ${name}`, 380, stepTitle ? 150 : 132, ...axes, (x, y) => [
      svg("line", { class: "guide", x1: x(best), x2: x(best), y1: 6, y2: 112 }),
      svg("polyline", { class: kind, points: points.map(([step, value]) => [x(step), y(value)]).join(" ") }),
      points.map(([step, value]) => svg("circle", { class: kind, cx: x(step), cy: y(value), r: 3 },
        svg("title", {}, `Step ${step}: ${value.toFixed(3)}`))),
    ]);
  };
  return card(title, curve("Training loss", train_loss, "real"), curve("Dev error", dev_error, "", "Step"));
}

function showGain({ stale, metrics, arms, gains, seeds, test_clips, left_out, shared_speakers }) {
  const scores = table(["Arm", "Clips added", ...metrics], arms.map(({ name, added, scores }) => [
    html(name === "gmagen" ? "strong" : "span", {}, theirs(name)),
    count(added),
    ...scores.map((score) => score.toFixed(3)),
  ]));
  const ends = gains.flatMap(({ by_metric }) => by_metric.flatMap(({ low, high }) => [low, high]));
  const { share } = linearAxis([0, ...ends], 1);
  const forest = ({ over, by_metric }) => card(["gmagen against ", theirs(over)],
    html("div", { class: "forest" }, table(null, by_metric.map((gain, index) => [
      metrics[index],
      interval(share(gain.gain), share(gain.low), share(gain.high), toneOf(gain), share(0)),
      html("strong", {}, signed(gain.gain)),
      html("span", { class: "muted" }, range(gain)),
      html("span", { class: toneOf(gain) }, outcomeOf(gain)),
    ]))));
  const speakers = shared_speakers === null
    ? "Speakers are not named, so the test set may share some with training."
    : shared_speakers
      ? `The test set shares ${counted(shared_speakers, "speaker")} with training, which flatters every arm.`
      : "The test set shares no speakers with training.";
  fill($("#gain .body"),
    stale && notice(withCode("These scores were measured on other clips than the run now keeps. Run `gmagen evaluate` again.")),
    html("div", { class: "cards" },
      card("Scores", html("div", { class: "scroll" }, scores), muted(
        `Means of ${seeds} seeds on ${counted(test_clips, "test clip")}. Intervals are 95%, over clips and seeds. `,
        left_out > 0 && `Left out as repeats of known recordings: ${counted(left_out, "clip")}. `,
        speakers)),
      gains.map(forest)));
}

if (judged) showKeepRates();
else leaveEmpty("#keep", "The clips are not filtered yet. Run `gmagen filter`.");
if (run.curves.length) fill($("#training .body"), run.curves.map(curveCard));
else leaveEmpty("#training", "No stage has recorded a training curve yet.");
if (run.evaluation) showGain(run.evaluation);
else leaveEmpty("#gain", "Not measured yet. Run `gmagen evaluate --test FILE`, then `gmagen report`.");
