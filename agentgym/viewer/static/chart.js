// One metric's curves, as SVG.

import { fill, html, number, svg } from "./page.js";

const WIDTH = 400;
const HEIGHT = 220;
const [LEFT, RIGHT, TOP, BOTTOM] = [54, 16, 10, 24];

function ticks(low, high, count, whole) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const nice =
    power *
    ([1, 2, 2.5, 5].find((each) => each * power >= rough && !(whole && each === 2.5)) ?? 10);
  const step = whole ? Math.max(1, nice) : nice;
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from(
    { length: Number.isFinite(length) ? length : 0 },
    (_, at) => (first + at) * step,
  );
}

function extent(values) {
  const finite = values.filter((each) => typeof each === "number");
  return [finite.reduce((a, b) => Math.min(a, b)), finite.reduce((a, b) => Math.max(a, b))];
}

function verticalRange(metric, lines) {
  if (metric === "success_rate") return [-0.03, 1.03];
  const [low, high] = extent(
    lines.flatMap((line) => [line.y, line.low ?? [], line.high ?? []].flat()),
  );
  const flat = high - low <= 1e-9 * Math.abs(high);
  const margin = flat ? Math.abs(high) * 0.1 || 1 : (high - low) * 0.06;
  return [low - margin, high + margin];
}

/** An exponential mean, corrected for its start. */
function smoothed(values, weight) {
  let [sum, total] = [0, 0];
  return values.map((value) => (sum = sum * weight + value) / (total = total * weight + 1));
}

function drawLine(line, x, y, smoothing) {
  const points = (values) =>
    line.x.flatMap((at, i) => (values[i] === null ? [] : `${x(at)},${y(values[i])}`));
  const stroke = (values, kind) =>
    svg("polyline", { class: kind, points: points(values).join(" ") });
  const dotted = (line.marked && !line.faint) || line.x.length === 1;
  const band = line.low && [...points(line.low), ...points(line.high).reverse()].join(" ");
  const smooth = smoothing > 0 && !line.marked && line.x.length > 20;
  const weight = line.faint ? "faint" : line.mean ? "mean" : "";
  return svg(
    "g",
    { class: `line ${weight}`, style: { color: line.colour } },
    band && svg("polygon", { class: "band", points: band }),
    smooth && !line.faint && !line.mean && stroke(line.y, "raw"),
    stroke(smooth ? smoothed(line.y, smoothing) : line.y, line.marked ? "marked" : "plain"),
    dotted &&
      line.x.length <= 60 &&
      line.x.map((at, i) => svg("circle", { cx: x(at), cy: y(line.y[i]), r: 3 })),
  );
}

/** Each line has x, y, a name and a colour, and may have low, high, and `open` for a click. */
export function chart(metric, title, unit, lines, smoothing) {
  const [first, last] = extent(lines.flatMap((line) => line.x));
  const [start, end] = first < last ? [first, last] : [first - 1, last + 1];
  const [low, high] = verticalRange(metric, lines);
  const x = (value) => LEFT + ((value - start) / (end - start)) * (WIDTH - LEFT - RIGHT);
  const y = (value) => TOP + ((high - value) / (high - low)) * (HEIGHT - TOP - BOTTOM);
  const cursor = svg("line", {
    class: "cursor",
    y1: TOP,
    y2: HEIGHT - BOTTOM,
    visibility: "hidden",
  });
  const tip = html("div", { class: "tip", hidden: true });

  /** Each line's point that is nearest across, with how far it is from the pointer. */
  function near(event) {
    const { x: px, y: py } = new DOMPoint(event.clientX, event.clientY).matrixTransform(
      picture.getScreenCTM().inverse(),
    );
    return lines.map((line) => {
      const across = (i) => Math.abs(x(line.x[i]) - px);
      const i = line.x.reduce((best, _, each) => (across(each) < across(best) ? each : best), 0);
      const distance = Math.hypot(across(i), y(line.y[i]) - py) - (line.marked ? 4 : 0);
      return { line, at: line.x[i], value: line.y[i], distance };
    });
  }
  const nearest = (points) => points.reduce((a, b) => (b.distance < a.distance ? b : a));

  function onpointermove(event) {
    const points = near(event);
    const { at } = nearest(points);
    for (const name of ["x1", "x2"]) cursor.setAttribute(name, x(at));
    cursor.setAttribute("visibility", "visible");
    const rows = points
      .filter((point) => point.at === at && !point.line.faint)
      .map(({ line, value }) =>
        html("div", {}, swatch(line), line.name, html("b", {}, number(value, 4))),
      );
    fill(tip, html("small", {}, `${unit} ${at}`), rows).hidden = false;
    tip.classList.toggle("left", x(at) > WIDTH / 2);
  }

  function onpointerleave() {
    tip.hidden = true;
    cursor.setAttribute("visibility", "hidden");
  }

  function onclick(event) {
    const { line, at } = nearest(near(event).filter((point) => !point.line.mean));
    line.open?.(at);
  }

  const picture = svg(
    "svg",
    {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      role: "img",
      "aria-label": title,
      onpointermove,
      onpointerleave,
      onclick,
    },
    ticks(low, high, 5, false).map((value) => [
      svg("line", { class: "grid", x1: LEFT, x2: WIDTH - RIGHT, y1: y(value), y2: y(value) }),
      svg("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, number(value, 4)),
    ]),
    ticks(start, end, 6, true).map((value) =>
      svg("text", { x: x(value), y: HEIGHT - 6, "text-anchor": "middle" }, number(value)),
    ),
    lines.map((line) => drawLine(line, x, y, smoothing)),
    cursor,
  );
  const caption = html("figcaption", {}, title, html("small", {}, `by ${unit}`));
  return html("figure", { class: "card chart", "data-metric": metric }, caption, picture, tip);
}

export const swatch = (line) =>
  html("i", { class: line.marked ? "swatch marked" : "swatch", style: { color: line.colour } });
