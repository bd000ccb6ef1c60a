// The filters and the pager that the lists share.

import { counted, html, labelText, number, select } from "./page.js";

const OUTCOMES = ["success", "failure", "truncated", "error", "unreadable"];
export const TRAITS = {
  invalid: "invalid action",
  tools: "tool call",
  branch: "branch",
  summary: "summary",
  recall: "memory read",
  images: "screenshot",
  players: "several players",
};

/** Those values of an address that choose episodes, and hold in any view of them. */
export function filterOf({ source, label, update, outcome, trait, task, text, where }) {
  return { source, label, update, outcome, trait, task, text, where };
}

function conditions(values) {
  try {
    return JSON.parse(values.where).filter(Array.isArray);
  } catch {
    return [];
  }
}

/** The filter, with only those episodes whose facet has that value. */
export const narrowed = (values, facet, value) => ({
  ...filterOf(values),
  where: JSON.stringify([...conditions(values), [facet, value]]),
});

export function facetParts(facet) {
  const [, kind, name] = String(facet).match(/^([^:]*):?(.*)$/s);
  return { kind, name: name || kind.replace("_", " ") };
}

export function facetText(facet) {
  const { kind, name } = facetParts(facet);
  return ["reward", "option"].includes(kind) ? `${kind} ${name}` : name;
}

export function valueText(facet, value) {
  if (Array.isArray(value)) return value.join(" to ");
  return value ?? (facetParts(facet).kind === "reward" ? "0" : "(none)");
}

export function filters(values, labels, change) {
  const onchange = ({ target }) => change({ [target.name]: target.value });
  const menu = (title, name, options) => select(title, name, options, values[name] ?? "", onchange);
  const plain = (options) => [["", "all"], ...options.map((each) => [each, labelText(each)])];
  const field = (title, name, attributes) =>
    html("label", {}, title, html("input", { name, value: values[name], onchange, ...attributes }));
  return [
    labels.length > 1 && menu("From", "label", plain(labels)),
    labels.some((each) => !each.includes(".json")) &&
      field("Update", "update", { type: "number", min: 0 }),
    menu("Outcome", "outcome", plain(OUTCOMES)),
    menu("With", "trait", [["", "anything"], ...Object.entries(TRAITS)]),
    field("Task", "task", { type: "number", min: 0 }),
    field("Text", "text", { type: "search", maxlength: 1000 }),
  ];
}

export function conditionButtons(values, change) {
  const all = conditions(values);
  return all.map(([facet, value], at) => {
    const left = all.toSpliced(at, 1);
    const onclick = () => change({ where: left.length ? JSON.stringify(left) : null });
    const text = `${facetText(facet)}: ${valueText(facet, value)}`;
    return html("button", { class: "condition", title: "Remove this filter", onclick }, text);
  });
}

export const readingOn = (answer) =>
  !answer.complete && ` so far. Reading on from ${answer.looked_at.toLocaleString("en")}…`;

export function pager(answer, noun, page, change) {
  const pages = Math.max(1, Math.ceil(answer.total / answer.page_size));
  const button = (text, to) =>
    html(
      "button",
      { disabled: to < 1 || to > pages || to === page, onclick: () => change({ page: to }) },
      text,
    );
  const onchange = ({ target }) => change({ page: target.value });
  return html(
    "div",
    { class: "controls pager" },
    html("span", { id: "total" }, counted(answer.total, noun), readingOn(answer)),
    button("First", 1),
    button("Previous", page - 1),
    html(
      "label",
      {},
      "Page",
      html("input", { type: "number", min: 1, max: pages, value: page, onchange }),
      `of ${number(pages, 9)}`,
    ),
    button("Next", page + 1),
    button("Last", pages),
  );
}
