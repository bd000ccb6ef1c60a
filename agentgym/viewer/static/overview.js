// Figures, curves and settings of one source, or of several side by side.

import { swatch } from "./chart.js";
import { curvesPanel } from "./curves.js";
import {
  api,
  badge,
  colour,
  counted,
  figureCard as card,
  fill,
  follow,
  heading,
  html,
  interval,
  link,
  number,
  percent,
  problems,
  range,
  row,
  table,
  variantOf,
  variantsOf,
} from "./page.js";

const PART = "reward_parts/";
const MOMENTS = {
  untrained: "Untrained",
  before: "Before RL",
  best: "Best",
  after: "After RL",
  result: "Result",
};
const chosen = { settings: false };

export function showOverview(main, asked, signal) {
  const names = asked.getAll("source");
  const [top, settings] = [html("div"), html("div")];
  const [curves, drawCurves] = curvesPanel();
  const shade = (name) => colour(variantsOf(names).indexOf(variantOf(name)));

  function draw(answers) {
    const sources = names.map((name, at) => ({ ...answers[at], name, colour: shade(name) }));
    const [only] = sources;
    const alone = sources.length === 1;
    const isShort = sources.length <= 4; // A longer table would push the curves out of sight.
    fill(
      top,
      alone
        ? heading({ source: only.name }, "overview", only.state && badge(only.state))
        : html("header", {}, html("h1", {}, `${sources.length} side by side`)),
      problems(sources.flatMap((each) => each.problems)),
      problems(
        sources.flatMap((each) =>
          each.warnings.slice(-3).map((text) => (alone ? text : `${each.name}: ${text}`)),
        ),
      ),
      risingRewards(sources),
      alone ? figureCards(only) : isShort && figureTable(sources),
    );
    drawCurves(sources);
    const title = html("div", { class: "controls" }, html("h2", {}, "Results"));
    fill(settings, !isShort && [title, figureTable(sources)], settingsTable(sources));
    if (!top.isConnected) fill(main, top, curves, settings);
  }

  const ask = () => Promise.all(names.map((source) => api("overview", { source }, signal)));
  follow(ask, draw, (message) => fill(main, problems([message])), signal);
}

function risingText({ metric, updates, reward, success }) {
  const name =
    metric === "mean_return" ? "The return" : `The reward part ${metric.slice(PART.length)}`;
  return (
    `${name} rose from ${reward.map((each) => number(each)).join(" to ")} over updates ` +
    `${updates.join(" to ")}, and success did not: ${success.map(percent).join(", then ")}. ` +
    "The policy may be earning it without solving the task. "
  );
}

function risingRewards(sources) {
  return sources.flatMap(({ name, rising }) => {
    const paid = { label: "train", outcome: "failure", order: "best" };
    const href = link("episodes", { source: name, ...paid });
    // The parts say more than their sum.
    const parts = rising.filter((each) => each.metric.startsWith(PART));
    return (parts.length ? parts : rising).map((each) =>
      html(
        "p",
        { class: "problem rising" },
        sources.length > 1 && `${name}: `,
        risingText(each),
        html("a", { href }, "See the best-paid failures."),
      ),
    );
  });
}

const onSet = ({ set }) => (set && set !== "eval" ? ` on ${set}` : "");

function figureCards(source) {
  const cards = Object.entries(source.figures).map(([moment, result]) =>
    card(
      `${MOMENTS[moment]}${result.update === undefined ? "" : `, at update ${result.update}`}`,
      [percent(result.success_rate), html("span", {}, ` success${onSet(source)}`)],
      interval(result, source.colour),
      html(
        "small",
        {},
        `${range(result)} · n = ${number(result.episodes)}`,
        result.errors > 0 && ` · ${counted(result.errors, "error")}`,
      ),
    ),
  );
  const { result } = source.figures;
  const more = result && [
    card("Return", number(result.mean_return)),
    card("Turns", number(result.mean_turns)),
    card("Invalid actions", percent(result.invalid_rate)),
    result.mean_segments > 1 && card("Peak context", `${number(result.peak_tokens)} tokens`),
    result.compression > 0 && card("Compression", `${number(result.compression)} times`),
    result.recalls > 0 &&
      card(
        "Recalls used",
        percent(result.recalls_used),
        html("small", {}, `of ${number(result.recalls)}`),
      ),
    card("Errors", number(result.errors), html("small", {}, result.first_error)),
  ];
  return html(
    "div",
    { class: "figures" },
    cards,
    more,
    source.games && card("Games", source.games),
  );
}

function figureTable(sources) {
  const rows = sources.map((source) => {
    const result = source.figures.after ?? source.figures.result ?? {};
    return row([
      [swatch(source), html("a", { href: link("overview", { source: source.name }) }, source.name)],
      source.state && badge(source.state),
      percent(source.figures.before?.success_rate),
      source.games ?? [percent(result.success_rate), html("small", {}, onSet(source))],
      [interval(result, source.colour), html("small", {}, range(result))],
      ...[result.mean_return, result.episodes, result.errors].map((each) => number(each)),
    ]);
  });
  const head = [
    "Name",
    "State",
    "Before RL",
    "Success",
    "95% interval",
    "Return",
    "Episodes",
    "Errors",
  ];
  const differ = (read) => new Set(sources.map(read).filter((each) => each !== undefined)).size > 1;
  const unlike =
    differ(({ settings }) => settings["setup.tasks_hash"] ?? settings["env.id"]) ||
    differ(({ figures }) => (figures.after ?? figures.result)?.restricted);
  const note =
    "These scores are not like for like: the tasks differ, or only some were restricted to the legal actions.";
  return [unlike && html("p", { class: "note" }, note), table(head, rows, { class: "compared" })];
}

function settingsTable(sources) {
  const all = sources.map((source) => new Map(Object.entries(source.settings)));
  const values = (key) => all.map((settings) => settings.get(key) ?? "–");
  const variants = variantsOf(sources.map((each) => each.name));
  const byVariant = (key) =>
    variants.map((variant) => {
      const own = values(key).filter((_, at) => variantOf(sources[at].name) === variant);
      return [...new Set(own)].join(", ");
    });
  const alone = sources.length === 1;
  const keys = [...new Set(all.flatMap((settings) => [...settings.keys()]))].filter(
    (key) => alone || new Set(values(key)).size > 1,
  );
  if (!keys.length) return null;
  const ontoggle = (event) =>
    alone && sources[0].curves.length && (chosen.settings = event.target.open);
  return html(
    "details",
    { class: "settings", open: chosen.settings || !alone || !sources[0].curves.length, ontoggle },
    html("summary", {}, html("h2", {}, alone ? "Settings" : "Settings that differ")),
    table(
      ["Key", ...(alone ? ["Value"] : variants)],
      keys.map((key) => row([key, ...byVariant(key)])),
    ),
  );
}
