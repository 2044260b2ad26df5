/* Streams, and the live view of one. */

import { get, path, poll, post } from "../api.js";
import { drawFigure, el, facts, formatValue, table, tabs } from "../report/report.js";
import { action, badge, card, chips, empty, heading, link, localTime, when, words } from "../widgets.js";

const SPANS = { "1 min": 60, "5 min": 300, "15 min": 900 };
// Fifteen minutes of the LHC's frames.
const KEPT = 5625;

const stateBadge = (stream) =>
  Object.assign(badge(stream.state === "open" ? "running" : "closed"), { textContent: stream.state });

export async function streamsPage(root, { signal }) {
  const list = el("div");
  let drawn;
  root.append(heading("Live", "Streams of frames, each answered with its tune as it arrives."), list);
  await poll(signal, 2, async () => {
    const { items } = await get("streams");
    if (drawn === JSON.stringify(items)) return;
    drawn = JSON.stringify(items);
    const rows = items.map((stream) => [
      el("span", link(path`live/${stream.id}`, stream.name ?? stream.id), " ", chips(stream)),
      stateBadge(stream),
      stream.frames,
      stream.last?.tune?.toFixed(5),
      when(stream.last && 1000 * stream.last.time),
    ]);
    list.replaceChildren(
      rows.length
        ? card(null, table(["Stream", "State", "Frames", "Tune", "Last frame"], rows))
        : howToStart(),
    );
  });
}

function howToStart() {
  const code = `with betatron.Client().open_stream("B1 H", window=(0.26, 0.31)) as stream:
    for frame in frames:
        answer = stream.send(frame)`;
  return empty(
    "No streams yet",
    el("p", "A program opens one and posts its frames. In Python:"),
    el("pre.card", code),
  );
}

export async function streamPage(root, { parts: [id], signal }) {
  const [top, now, tune, stability] = [el("div"), el("div"), el("div.plot"), el("div.plot")];
  let [answers, span, state, unit] = [[], 0, null, null];

  function draw(plots = true) {
    if (!answers.length) return;
    const last = answers.at(-1);
    const shown = answers.filter((answer) => answer.time > last.time - span);
    now.replaceChildren(facts(headline(last, shown)));
    if (!plots) return;
    drawFigure(tune, tuneFigure(shown, last.time, span));
    drawFigure(stability, stabilityFigure(shown, last.time, span, unit));
  }

  const chooser = tabs(Object.keys(SPANS), (index) => ((span = Object.values(SPANS)[index]), draw()));
  root.append(
    top,
    now,
    el("section.card", el("header", el("h2", "Tune"), chooser), tune),
    card("Stability", stability),
  );
  now.append(el("p.muted", "Waiting for the first frame."));
  await poll(signal, 0.3, async () => {
    // The stream first: if it is closed, no frame can follow the ones that are fetched next.
    const stream = await get(path`streams/${id}`);
    const behind = stream.frames - (answers.at(-1)?.frame ?? -Infinity) > KEPT;
    const fresh = (
      await get(path`streams/${id}/tunes`, { after: behind ? null : answers.at(-1).frame, limit: KEPT })
    ).answers;
    if (signal.aborted) return false;
    if (stream.state !== state) top.replaceChildren(streamHeading(stream));
    [state, unit] = [stream.state, stream.options.stability_unit];
    answers = [...(behind ? [] : answers), ...fresh].slice(-KEPT);
    draw(fresh.length > 0);
    return state === "open";
  });
}

function streamHeading(stream) {
  const close = () =>
    confirm("Close this stream? It will take no more frames.") && post(path`streams/${stream.id}/close`);
  return heading(
    stream.name ?? "Stream",
    [stateBadge(stream), el("code", stream.id), chips(stream)],
    el("a.button", { href: path`#/history/tunes?source=${stream.id}` }, "Whole history"),
    stream.state === "open" && action("Close", close, ".writes.danger"),
  );
}

function headline(last, shown) {
  const age = Date.now() / 1000 - last.time;
  return {
    Tune: last.tune == null ? words(last.status) : last.tune.toFixed(5),
    "Error (1σ)": formatValue(last.sigma),
    Stability: last.stable ? "Stable" : "Unstable",
    "Frames with a tune": `${Math.round((100 * shown.filter((answer) => answer.tune != null).length) / shown.length)}%`,
    "Last frame": age < 2 ? "now" : age < 100 ? `${Math.round(age)} s ago` : localTime(1000 * last.time),
  };
}

function timeFigure(title, y_title, traces, span, yaxis) {
  return {
    title,
    x_title: "Time before the last frame [s]",
    y_title,
    traces,
    layout: { xaxis: { range: [-span, 0] }, yaxis, uirevision: span },
  };
}

function tuneFigure(answers, end, span) {
  const x = answers.map((answer) => answer.time - end);
  const y = answers.map((answer) => answer.tune);
  const band = bandTrace(
    "Tune ± 2σ",
    x,
    answers.map(({ tune, sigma }) => (tune == null ? null : [tune - 2 * sigma, tune + 2 * sigma])),
  );
  return timeFigure("Tune", "Fractional tune", [band, { name: "Tune ± 2σ", mode: "lines", x, y }], span);
}

function stabilityFigure(answers, end, span, unit) {
  const x = answers.map((answer) => answer.time - end);
  const traces = ["fast", "slow"].map((name) => ({
    name: words(name),
    mode: "lines",
    x,
    y: answers.map((answer) => answer[name]),
  }));
  return timeFigure("Stability", `Mean change a frame [${unit}]`, traces, span);
}

/** The area between each [low, high], broken where that is null. */
export function bandTrace(name, x, limits) {
  const runs = [[]];
  limits.forEach((pair, index) => (pair ? runs.at(-1).push([x[index], ...pair]) : runs.push([])));
  const outline = runs.flatMap((run) => [
    ...run.map(([at, low]) => [at, low]),
    ...run.reverse().map(([at, , high]) => [at, high]),
    [null, null],
  ]);
  return {
    name,
    mode: "lines",
    fill: "toself",
    hoverinfo: "skip",
    x: outline.map(([at]) => at),
    y: outline.map(([, value]) => value),
  };
}
