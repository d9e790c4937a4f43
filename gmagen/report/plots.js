// Axes for the plots.

// About `wanted` round numbers from `low` to `high`.
function ticks(low, high, wanted) {
  const rough = (high - low) / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const found = [];
  for (let index = Math.ceil(low / step); index * step <= high; index++) {
    found.push(Number((index * step).toPrecision(12)));
  }
  return found;
}

function linearAxis(values, wanted, title) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const margin = 0.06 * (most - least) || 0.01;
  const [low, high] = [least - margin, most + margin];
  return { title, ticks: ticks(low, high, wanted), share: (value) => (value - low) / (high - low) };
}

// Logarithmic, with a place for zero.
function countAxis(most, title) {
  const factors = most > 300 ? [1] : [1, 3];
  const round = [...Array(8).keys()].flatMap((power) => factors.map((factor) => factor * 10 ** power));
  const top = 1.3 * Math.max(most, 3);
  const share = (value) => 0.04 + (0.96 * Math.log1p(value)) / Math.log1p(top);
  return { title, ticks: [0, ...round.filter((value) => value <= top)], share };
}

// `draw` gets the functions that place a value on each axis, and returns the marks.
function plot(description, width, height, across, up, draw) {
  const [left, right, top, bottom] = [up.title ? 58 : 42, width - 12, 6, height - (across.title ? 38 : 20)];
  const x = (value) => left + (right - left) * across.share(value);
  const y = (value) => bottom - (bottom - top) * up.share(value);
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": description },
    across.ticks.map((value) => [
      svg("line", { x1: x(value), x2: x(value), y1: top, y2: bottom }),
      svg("text", { x: x(value), y: bottom + 15 }, count(value)),
    ]),
    up.ticks.map((value) => [
      svg("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
      svg("text", { x: left - 5, y: y(value) + 4, class: "end" }, count(value)),
    ]),
    svg("text", { x: (left + right) / 2, y: height - 4 }, across.title),
    svg("text", { transform: `translate(11 ${(top + bottom) / 2}) rotate(-90)` }, up.title),
    draw(x, y));
}

// An estimate and its interval on a line. All four are shares of the line's length.
function interval(value, low, high, kind, zero) {
  return html("div", { class: `interval ${kind}` },
    zero !== undefined && html("u", { style: `left:${100 * zero}%` }),
    html("i", { style: `left:${100 * low}%;width:${100 * (high - low)}%` }),
    html("b", { style: `left:${100 * value}%` }));
}
