// The list of runs and results, in which the seeds of one variant stand together.

import { colour, html, link, variantOf, variantsOf } from "./page.js";

const KINDS = {
  run: "Training runs",
  result: "Evaluations",
  episodes: "Episode files",
  tuning: "Tuning runs",
  warmup: "Warm-ups",
};

const opening = (source) => (source.kind === "episodes" ? "episodes" : "overview");

/** Runs that differ in seed were made to be compared. */
export function firstView(sources) {
  const runs = sources.filter((each) => each.kind === "run");
  const seeds = runs.map((each) => each.name).filter((name) => variantOf(name) !== name);
  if (seeds.length > 1 && seeds.length === runs.length) return link("overview", { source: seeds });
  const first = runs[0] ?? sources[0];
  return link(opening(first), { source: first.name });
}

export function sourceItems(sources, chosen, choose) {
  const variants = variantsOf(chosen);

  function box(names, label) {
    const ticked = names.filter((name) => chosen.includes(name));
    const checked = ticked.length === names.length;
    const others = chosen.filter((name) => !names.includes(name));
    const onchange = () => choose(checked ? others : [...new Set([...chosen, ...names])]);
    const own = variantsOf(names);
    const shade = own.length === 1 && checked ? colour(variants.indexOf(own[0])) : "var(--faint)";
    const look = { "aria-label": label, style: { "accent-color": shade } };
    const input = html("input", { type: "checkbox", checked, onchange, ...look });
    input.indeterminate = ticked.length > 0 && !checked;
    return input;
  }

  const item = (source, text = source.name) => {
    const { name, state } = source;
    return html(
      "li",
      { class: `${chosen.includes(name) ? "chosen" : ""} ${text === name ? "" : "seed"}` },
      box([name], `Compare ${name}`),
      html("a", { href: link(opening(source), { source: name }) }, text),
      state && state !== "finished" && html("span", { class: "state", "data-kind": state }, state),
    );
  };

  function variantItems([variant, members]) {
    if (members.length === 1) return item(members[0]);
    const names = members.map((each) => each.name);
    const title = html("a", { href: link("overview", { source: names }) }, variant);
    return [
      html("li", { class: "variant" }, box(names, `Compare all of ${variant}`), title),
      members.map((each) => item(each, each.name.slice(variant.length + 1) || each.name)),
    ];
  }

  return Object.entries(KINDS).map(([kind, title]) => {
    const own = sources.filter((each) => each.kind === kind);
    const names = own.map((each) => each.name);
    const all = own.length > 1 && box(names, `Compare all ${title.toLowerCase()}`);
    return (
      own.length > 0 && [
        html("li", { class: "title" }, all, title),
        [...Map.groupBy(own, (each) => variantOf(each.name))].map(variantItems),
      ]
    );
  });
}
