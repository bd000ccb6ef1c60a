// An episode's turns, each with what was new to the player, the reply and its credit.

import {
  badge,
  colour,
  counted,
  fill,
  folded,
  html,
  problems,
  query,
  select,
  signed,
} from "./page.js";
import { entropyStrip, maskedTokens, sampledTokens } from "./tokens.js";

const TURNS_AT_ONCE = 100;
const KINDS = { summary: "summary", compress: "memory write", recall: "memory read" };
const chosen = { mode: "messages", tint: "loss" };

const total = (parts) => Object.values(parts).reduce((sum, each) => sum + each, 0);

export function rewardText(parts, write) {
  const paid = Object.entries(parts).filter(([, each]) => each);
  const named = paid.map(([name, each]) => `${name} ${signed(each)}`).join(", ");
  return write(total(parts)) + (paid.some(([name]) => name !== "task") ? ` (${named})` : "");
}

export function turnsPanel({ episode, label, play }, place) {
  const trained = label === "train" && episode.status !== "error";
  const players = [...new Set(episode.messages.map((each) => each.player))].sort();
  const drop = episode.dropped ? " dropped" : "";
  const list = html("div", { class: `turns${drop}` });
  let [player, shown] = ["", TURNS_AT_ONCE];

  function draw() {
    const view = {
      episode,
      place,
      play,
      several: players.length > 1,
      exact: episode.decoded && chosen.mode === "tokens",
    };
    view.sees = (each) => player === "" || String(each.player) === player;
    const left = episode.turns.length - shown;
    const more = () => {
      shown += TURNS_AT_ONCE;
      draw();
    };
    list.dataset.tint = chosen.tint;
    fill(
      list,
      episode.turns.slice(0, shown).map((turn, at) => view.sees(turn) && turnCard(view, turn, at)),
      left > 0
        ? html("button", { onclick: more }, `Show more: ${counted(left, "turn")} left`)
        : ending(view),
    );
  }

  const onchange = ({ target }) => {
    if (target.name === "player") player = target.value;
    else chosen[target.name] = target.value;
    draw();
  };
  const unsure = episode.turns.some((turn) => turn.tokens?.entropies) ? "entropy" : "surprisal";
  const key = (kind, text) => html("span", { class: `token ${kind}` }, text);
  const own = episode.dropped ? "the policy's: no loss" : trained ? "trained" : "the policy's";
  const forced = episode.turns.some((turn) => turn.tokens?.options?.includes(1));
  draw();
  return [
    html(
      "div",
      { class: "controls" },
      html("h2", {}, counted(episode.turns.length, "turn")),
      html(
        "span",
        { class: `key${drop}` },
        key("trained", own),
        forced && key("forced", "forced: no loss"),
        key("masked", "masked"),
      ),
      players.length > 1 &&
        select(
          "Player",
          "player",
          [["", "all"], ...players.map((each) => [String(each), String(each)])],
          "",
          onchange,
        ),
      episode.decoded &&
        select(
          "Show",
          "mode",
          [
            ["messages", "messages"],
            ["tokens", "exact tokens"],
          ],
          chosen.mode,
          onchange,
        ),
      episode.decoded &&
        select(
          "Colour by",
          "tint",
          [
            ["loss", "loss"],
            ["heat", unsure],
          ],
          chosen.tint,
          onchange,
        ),
    ),
    episode.dropped &&
      html(
        "p",
        { class: "note" },
        "Not trained on, as it was cut short and the run sets mask_truncated. It still counts in its group's baseline.",
      ),
    episode.decoded === false &&
      html(
        "p",
        { class: "note" },
        "Whole messages are shown, as the tokenizer was not found. Name it with --tokenizer. It needs the tokenizers package.",
      ),
    list,
  ];
}

const turnBefore = (episode, player, at) =>
  episode.turns.slice(0, at).findLast((each) => each.player === player);

/** What a player was told after one reply, and before the message at `end`. */
function news(episode, player, previous, end) {
  return episode.messages
    .slice(previous ? previous.message + 1 : 0, end)
    .filter((each) => each.player === player);
}

function turnCard(view, turn, at) {
  const { episode } = view;
  const { tokens } = turn;
  const previous = turnBefore(episode, turn.player, at);
  const told = news(episode, turn.player, previous, turn.message);
  const reply = episode.messages[turn.message];
  const seen = () => turn.prompt.map((index) => messageBlock(view, episode.messages[index]));
  const fresh = previous && turn.segment !== previous.segment;
  const kept =
    tokens?.dropped > 0 &&
    html(
      "small",
      { class: "kept" },
      `Keeps the first ${counted(tokens.reused, "token")}, and drops ${tokens.dropped}.`,
    );
  const body =
    view.exact && tokens?.texts
      ? [
          kept,
          html("div", { class: "text exact" }, maskedTokens(tokens), sampledTokens(tokens)),
          told.map((each) => pictures(view, each)),
        ]
      : [
          told.map((each) => messageBlock(view, each)),
          messageBlock(view, reply, tokens?.texts && sampledTokens(tokens)),
        ];
  const style = view.several && { "--player": colour(turn.player) };
  return [
    fresh && html("p", { class: "divider" }, `Context ${turn.segment + 1} starts here`),
    html(
      "section",
      {
        class: "card turn",
        "data-kind": turn.kind,
        "data-player": view.several ? turn.player : null,
        style,
      },
      turnHead(view, turn, at),
      body,
      html(
        "div",
        { class: "foot" },
        tokens && entropyStrip(tokens),
        turn.choices.length > 0 &&
          folded(counted(turn.choices.length, "choice"), () =>
            html("pre", {}, turn.choices.join("\n")),
          ),
        turn.prompt && folded(`Its whole prompt: ${counted(turn.prompt.length, "message")}`, seen),
        view.play && folded("Play again from this turn", () => command(`${view.play} --turn ${at + 1}`)),
      ),
    ),
  ];
}

function command(text) {
  const onclick = ({ target }) =>
    navigator.clipboard.writeText(text).then(() => fill(target, "Copied"));
  // A page that is not on loopback has no clipboard.
  const copy = navigator.clipboard && html("button", { onclick }, "Copy");
  return html("div", { class: "command" }, html("code", {}, text), copy);
}

function turnHead(view, turn, at) {
  const rewards = Object.entries(turn.rewards).filter(([, parts]) =>
    Object.values(parts).some(Boolean),
  );
  const sign = (value) => (value > 0 ? "success" : value < 0 ? "error" : "plain");
  return html(
    "div",
    { class: "head" },
    html("h3", {}, `Turn ${at + 1}`),
    view.several && badge(`player ${turn.player}`, "player"),
    turn.kind !== "action" && badge(KINDS[turn.kind], turn.kind),
    at < view.episode.inherited_turns && badge("played by its parent", "branch"),
    turn.invalid && badge("invalid"),
    turn.shortfall && badge(turn.shortfall.replace("_", " "), "invalid"),
    turn.tool_calls > 0 && badge(counted(turn.tool_calls, "tool call"), "tools"),
    turn.tool_errors.length > 0 && badge("tool error", "invalid"),
    html("span", { class: "space" }),
    !turn.tokens &&
      turn.reply_tokens > 0 &&
      html("small", {}, `${turn.prompt_tokens} tokens in, ${turn.reply_tokens} out`),
    rewards.map(([player, parts]) =>
      badge(
        `${view.several ? `player ${player}: ` : ""}reward ${rewardText(parts, signed)}`,
        sign(total(parts)),
      ),
    ),
    turn.advantage !== null && badge(`advantage ${signed(turn.advantage)}`, sign(turn.advantage)),
  );
}

function ending(view) {
  const { episode } = view;
  const players = [...new Set(episode.messages.map((each) => each.player))].filter((player) =>
    view.sees({ player }),
  );
  const last = players.flatMap((player) =>
    news(episode, player, turnBefore(episode, player, Infinity), Infinity),
  );
  const head = html(
    "div",
    { class: "head" },
    html("h3", {}, "End"),
    !view.several && badge(episode.outcome),
  );
  const block = (each) => [
    view.several && html("small", {}, `To player ${each.player}`),
    messageBlock(view, each),
  ];
  return html("section", { class: "card turn end" }, head, last.map(block));
}

function messageBlock(view, message, spans) {
  const speaker = message.role === "assistant" ? "policy" : message.role;
  const kind = message.role === "assistant" && !message.from_context ? "trained" : "masked";
  return html(
    "div",
    { class: "message", "data-role": message.role },
    html("small", {}, message.from_context ? "context" : speaker),
    html(
      "div",
      { class: message.images.length > 0 && "with-pictures" },
      html(
        "div",
        { class: spans ? "text" : `text ${kind}` },
        spans || message.content || html("i", {}, "(empty)"),
      ),
      pictures(view, message),
    ),
  );
}

function pictures(view, message) {
  const { source, file } = view.place;
  return message.images.map((name) => {
    const src = name.startsWith("data:") ? name : `api/image?${query({ source, file, name })}`;
    const onerror = ({ target }) =>
      target.replaceWith(
        ...problems([`This screenshot is missing or damaged: ${name.slice(0, 44)}`]),
      );
    const onclick = ({ target }) => target.classList.toggle("large");
    return html("img", { src, alt: "A screenshot", loading: "lazy", onerror, onclick });
  });
}
