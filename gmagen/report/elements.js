// What every section shares. Text goes into the page as text nodes, never as markup.

const $ = (selector) => document.querySelector(selector);
const run = JSON.parse($("#content").textContent);
const judged = run.counts.kept + run.counts.rejected;
const usableName = run.usable === "kept" ? "kept" : "synthetic";

function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

const maker = (namespace) => (tag, attributes = {}, ...children) => {
  const element = document.createElementNS(`http://www.w3.org/${namespace}`, tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  return fill(element, children);
};
const html = maker("1999/xhtml");
const svg = maker("2000/svg");

const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const signed = (number) => `${number < 0 ? "−" : "+"}${Math.abs(number).toFixed(3)}`;
const range = (gain) => `${signed(gain.low)} to ${signed(gain.high)}`;
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const byName = new Intl.Collator(undefined, { numeric: true }).compare;

// Rounding must not turn "nearly all" into all, or "a few" into none.
function percent(share) {
  const rounded = Math.round(100 * share);
  return share < 1 && rounded === 100 ? ">99%" : share > 0 && rounded === 0 ? "<1%" : `${rounded}%`;
}

// Users' text is isolated, so that right-to-left labels do not reorder what is around them.
const theirs = (text) => html("bdi", {}, text);
const isolated = (text) => `\u2068${text}\u2069`;

const muted = (...text) => html("p", { class: "muted" }, text);
const notice = (...text) => html("p", { class: "notice" }, text);
const card = (title, ...content) => html("div", { class: "card" }, html("h3", {}, title), content);
const option = (value, text) => html("option", { value }, text);
const bar = (share, kind) =>
  html("div", { class: `bar ${kind}` }, html("div", { style: `width:${100 * share}%` }));
const withCode = (text) =>
  text.split("`").map((part, index) => (index % 2 ? html("code", {}, part) : part));

function table(headings, rows) {
  const cells = (tag, row) => html("tr", {}, row.map((cell) => html(tag, {}, cell)));
  const head = headings && html("thead", {}, cells("th", headings));
  return html("table", {}, head, html("tbody", {}, rows.map((row) => cells("td", row))));
}

function leaveEmpty(section, why) {
  $(`${section} .body`).replaceWith(html("p", { class: "card muted" }, withCode(why)));
  $(`${section} .heading p`)?.remove();
}

function rowsOf(kind) {
  return run.tables[kind].rows.map(([[name, type], real, kept, rejected, unfiltered]) => {
    const usable = run.usable === "kept" ? kept : unfiltered;
    return { name, type, real, kept, usable, judged: kept + rejected };
  });
}

// Steps of the golden angle keep the commonest slot types far apart in hue.
const hues = new Map(rowsOf("types").map(({ name }, index) => [name, (250 + 137.5 * index) % 360]));
const hueOf = (type) => `--hue:${hues.get(type) ?? 0}`;

function labelOf({ intent, slots }) {
  const chip = ({ type, value }) =>
    html("span", { class: "chip", dir: "auto", style: hueOf(type) },
      html("small", {}, theirs(type)), " ", theirs(value));
  const rightToLeft = html("bdi", {}, slots.map((slot) => slot.value).join(" ")).matches(":dir(rtl)");
  return html("div", { class: "label" },
    html("strong", {}, theirs(intent)),
    html("span", { class: "slots", dir: rightToLeft ? "rtl" : "ltr" }, slots.map(chip)));
}

// The section with the focus, or the one in the middle of the window if that has scrolled away.
function activeSection() {
  const focused = document.activeElement.closest("section");
  const box = focused?.getBoundingClientRect();
  if (box && box.bottom > 0.2 * innerHeight && box.top < 0.9 * innerHeight) return focused;
  return document.elementFromPoint(innerWidth / 2, innerHeight / 2)?.closest("section");
}

// With a keyboard layout that is not Latin, keys go by their place.
const keyOf = ({ key, code }) =>
  (/^[a-z]$/i.test(key) ? key : code.replace(/^(Key|Digit|Numpad)/, "")).toLowerCase();

function onKeys(selector, actions) {
  const section = $(selector);
  addEventListener("keydown", (event) => {
    const key = keyOf(event);
    const isTaken = event.target.matches(key === "space" ? "select, input, button" : "select, input");
    if (event.ctrlKey || event.metaKey || event.altKey || isTaken) return;
    if (!actions[key] || activeSection() !== section) return;
    event.preventDefault();
    if (!event.repeat || key.startsWith("arrow")) actions[key]();
    if (!section.contains(document.activeElement)) section.focus({ preventScroll: true });
  });
  // After a click, Space should play the clip and not press the button again.
  section.addEventListener("click", (event) => {
    if (event.detail && event.target.closest("button")) section.focus({ preventScroll: true });
  });
}
