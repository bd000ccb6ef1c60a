// Which lines go into which chart, for one run or for several.

import { chart, swatch } from "./chart.js";
import { colour, fill, html, labelText, link, variantOf } from "./page.js";

const MAIN = new Map(
  Object.entries({
    success_rate: "Success",
    mean_return: "Return",
    entropy: "Entropy (nats)",
    loss: "Loss",
    grad_norm: "Gradient norm",
    mean_turns: "Turns",
    compression: "Compression",
    recalls_used: "Recalls used",
  }),
);
const SCORES = ["success_rate", "mean_return"];
const chosen = { smoothing: 0.6, find: "", all: false };

/** Its elements, and the function that draws some sources' curves in them. */
export function curvesPanel() {
  const [legend, charts] = [html("p", { class: "legend" }), html("div", { class: "charts" })];
  const controls = curveControls(() => draw(shown));
  let shown = [];

  function draw(sources) {
    shown = sources;
    const alone = sources.length === 1;
    const lines = sources.flatMap((source) => linesOf(source, alone));
    controls.hidden = !lines.length;
    const named = lines.filter((line) => !alone || line.series !== "warmup");
    const keys = new Map(named.map((line) => [line.name, alone ? line : { colour: line.colour }]));
    fill(
      legend,
      [...keys].map(([name, line]) => html("span", {}, swatch(line), name)),
      keys.size < new Set(named.map((line) => line.source)).size &&
        html("small", {}, "A thick line is the mean of its seeds."),
    );
    const rising = sources.flatMap((source) => source.rising.map((each) => each.metric));
    fill(charts, chartsOf(lines, alone, rising));
  }
  return [[controls, legend, charts], draw];
}

function curveControls(redraw) {
  const sets = (key, read) => (event) => {
    chosen[key] = read(event.target);
    redraw();
  };
  const smoothing = { type: "range", min: 0, max: 0.98, step: 0.02, value: chosen.smoothing };
  const find = {
    type: "search",
    placeholder: "Find a metric",
    "aria-label": "Find a metric",
    value: chosen.find,
  };
  const all = {
    type: "checkbox",
    checked: chosen.all,
    onchange: sets("all", (box) => box.checked),
  };
  return html(
    "div",
    { class: "controls" },
    html("h2", {}, "Curves"),
    html(
      "label",
      {},
      "Smoothing",
      html("input", { ...smoothing, oninput: sets("smoothing", (box) => Number(box.value)) }),
    ),
    html("label", {}, html("input", all), "All metrics"),
    html("input", { ...find, oninput: sets("find", (box) => box.value.toLowerCase()) }),
  );
}

/** Alone, a run's series differ in colour. Side by side, the variants do. */
function linesOf(source, alone) {
  const series = [...new Set(["train", ...source.curves.map((each) => each.series)])].filter(
    (each) => each !== "warmup",
  );
  return source.curves.map((curve) => {
    const open = (update) =>
      (location.hash = link("episodes", { source: source.name, label: curve.series, update }));
    return {
      ...curve,
      source: source.name,
      name: alone ? labelText(curve.series) : variantOf(source.name),
      colour: alone ? colour(Math.max(0, series.indexOf(curve.series))) : source.colour,
      marked: !["train", "warmup"].includes(curve.series),
      open: curve.series === "warmup" ? null : open,
    };
  });
}

/** Side by side, each series has charts of its own, as the colours are taken. */
function chartsOf(lines, alone, rising) {
  const keyOf = (line) => (line.series === "warmup" ? `warm-up/${line.metric}` : line.metric);
  const title = (key) => MAIN.get(key) ?? key;
  const usual = [...SCORES, ...rising, ...MAIN.keys(), "warm-up/loss"];
  const isUsual = (key, series) =>
    alone || ["train", "warmup"].includes(series)
      ? usual.includes(key)
      : series.startsWith("eval-") && SCORES.includes(key);
  const wanted = (key, series) =>
    chosen.find
      ? `${key} ${title(key)}`.toLowerCase().includes(chosen.find)
      : chosen.all || isUsual(key, series);
  const byKey = Map.groupBy(
    lines.filter((line) => wanted(keyOf(line), line.series)),
    keyOf,
  );
  const keys = [...new Set([...usual, ...byKey.keys()])].filter((key) => byKey.has(key));
  return keys.map((key) => {
    const unit = byKey.get(key)[0].series === "warmup" ? "step" : "update";
    if (alone) return chart(key, title(key), unit, byKey.get(key), chosen.smoothing);
    return [...Map.groupBy(byKey.get(key), (line) => line.series)]
      .sort(([a], [b]) => (b === "train") - (a === "train"))
      .map(([series, group]) => {
        const named = series === "warmup" ? "" : `, ${labelText(series).replace(/^eval-/, "")}`;
        return chart(key, title(key) + named, unit, withMeans(group), chosen.smoothing);
      });
  });
}

/** The seeds of a variant go faint behind their mean, which ends with the shortest of them. */
function withMeans(lines) {
  return [...Map.groupBy(lines, (line) => line.name).values()].flatMap((seeds) => {
    const values = seeds.map((line) => new Map(line.x.map((at, i) => [at, line.y[i]])));
    const x = seeds[0].x.filter((at) => values.every((each) => each.has(at)));
    if (seeds.length === 1 || !x.length) return seeds;
    const y = x.map((at) => values.reduce((sum, each) => sum + each.get(at), 0) / seeds.length);
    const bare = { low: null, high: null };
    const name = `${seeds[0].name}, ${seeds.length} seeds`;
    return [
      ...seeds.map((line) => ({ ...line, ...bare, faint: true })),
      { ...seeds[0], ...bare, x, y, name, mean: true, open: null },
    ];
  });
}
