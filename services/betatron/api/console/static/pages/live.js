/* Streams, and the live view of one. What isn't live must never look it, so ages run on this page's own clock. */

import { get, path, poll, post, reload, request } from "../api.js";
import { toNumber } from "../form/fields.js";
import { listing } from "../listing.js";
import { drawFigure, el, facts, formatValue, tabs } from "../report/report.js";
import { localTime, timeSpan } from "../typed.js";
import { action, card, chips, deleteButton, empty, heading, link, searchBox, words } from "../widgets.js";

const SPANS = { "1 min": 60, "5 min": 300, "15 min": 900 };
// Fifteen minutes of the LHC's frames.
const KEPT = 5625;

const streamTitle = (stream) => stream.name ?? `Stream of ${localTime(stream.created_at).slice(0, 16)}`;

/** A stream's state now, from the server's answer to a request that was made at the time `asked`. */
function liveness({ state, age, stale_after }, asked) {
  const now = age == null ? null : age + (Date.now() - asked) / 1000;
  const live = state === "open" && now != null && now < stale_after;
  return {
    live,
    word: live ? "live" : state === "open" ? "no data" : "closed",
    ago: now == null ? "none yet" : `${timeSpan(Math.floor(now))} ago`,
  };
}

const stateBadge = ({ word }) =>
  el("span.badge", { "data-state": { live: "succeeded", "no data": "stale" }[word] }, word);

function everyHalfSecond(signal, tick) {
  const timer = setInterval(() => (signal.aborted ? clearInterval(timer) : tick()), 500);
}

export async function streamsPage(root, visit) {
  // These cells are redrawn by the clock, from the newest answer, whether or not the server gives another.
  const latest = new Map();
  const draws = new WeakMap();
  const ticking = (draw) => (stream) => {
    const cell = el("span.ticking");
    const redraw = () => {
      const { last, asked, ...timing } = latest.get(stream.id);
      cell.replaceChildren(draw(liveness(timing, asked), last));
    };
    draws.set(cell, redraw);
    redraw();
    return cell;
  };
  function received(streams, asked) {
    for (const stream of streams) {
      latest.set(stream.id, { ...stream, asked });
      for (const name of ["age", "last", "live"]) delete stream[name];
    }
  }
  everyHalfSecond(visit.signal, () => root.querySelectorAll(".ticking").forEach((cell) => draws.get(cell)()));
  root.append(heading("Live", "Streams of frames, each answered with its tune as it arrives."));
  await listing(root, visit, {
    address: "streams",
    filters: [searchBox(visit.query.q, "a name, #tag, beam=1, state=open")],
    columns: [
      {
        title: "Stream",
        cell: (stream) => [link(path`live/${stream.id}`, streamTitle(stream)), " ", chips(stream)],
      },
      { title: "State", cell: ticking(stateBadge) },
      { title: "Frames", style: ".wide.number", cell: (stream) => stream.frames.toLocaleString("en") },
      { title: "Tune", cell: ticking(({ live }, last) => (live && last ? tuneText(last) : "–")) },
      { title: "Last frame", style: ".muted", cell: ticking(({ ago }) => ago) },
    ],
    none: howToStart,
    received,
  });
}

const tuneText = (answer) => answer.tune?.toFixed(5) ?? words(answer.status);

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
  const [top, state, now] = [el("div"), el("span"), el("div.stack")];
  const [tune, stability] = [el("div.plot"), el("div.plot")];
  let [answers, span, stream, asked, written] = [[], 0, null, 0, ""];
  const shown = () => answers.filter((answer) => answer.time > answers.at(-1).time - span);

  function showState() {
    if (!stream) return;
    const timing = liveness(stream, asked);
    const values = headline(timing, shown());
    if (written === (written = JSON.stringify([timing.word, values]))) return;
    root.classList.toggle("stale", timing.word === "no data");
    state.replaceChildren(stateBadge(timing));
    now.replaceChildren(facts(values));
    if (!timing.live) now.prepend(el("p.banner", whyNotLive(stream, answers)));
  }

  function draw() {
    showState();
    if (!answers.length) return;
    const end = answers.at(-1).time;
    drawFigure(tune, tuneFigure(shown(), end, span));
    drawFigure(stability, stabilityFigure(shown(), end, span, stream.options.stability_unit));
  }

  const chooser = tabs(Object.keys(SPANS), (index) => ((span = Object.values(SPANS)[index]), draw()));
  root.append(
    top,
    now,
    el("section.card", el("header", el("h2", "Tune"), chooser), tune),
    card("Stability", stability),
  );
  everyHalfSecond(signal, showState);
  await poll(signal, 0.3, async () => {
    const time = Date.now();
    // The stream first: if it is closed, no frame can follow the ones that are fetched next.
    const found = await get(path`streams/${id}`);
    const behind = found.frames - (answers.at(-1)?.frame ?? -Infinity) > KEPT;
    const after = behind ? null : answers.at(-1).frame;
    const fresh = (await get(path`streams/${id}/tunes`, { after, limit: KEPT })).answers;
    if (signal.aborted) return false;
    if (found.state !== stream?.state || found.keep_days !== stream.keep_days)
      top.replaceChildren(streamHeading(found, state));
    [stream, asked] = [found, time];
    answers = [...(behind ? [] : answers), ...fresh].slice(-KEPT);
    (fresh.length ? draw : showState)();
    return stream.state === "open";
  });
}

function streamHeading(stream, state) {
  const [title, address] = [streamTitle(stream), path`streams/${stream.id}`];
  const close = () => confirm("Close this stream? It will take no more frames.") && post(`${address}/close`);
  async function keep() {
    const days = prompt(
      "Keep frames for how many days? Older ones are deleted, now and from now on. Leave it empty to keep all.",
      stream.keep_days ?? "",
    );
    if (days === null) return;
    const keep_days = days.trim() ? toNumber(days.trim()) : null;
    await request("PATCH", address, { body: { keep_days } });
    reload();
  }
  return heading(
    title,
    [
      state,
      stream.keep_days && el("span", `keeps ${stream.keep_days} days`),
      el("span", "id ", el("code", stream.id)),
      chips(stream),
    ],
    el("a.button", { href: path`#/history/tunes?source=${stream.id}` }, "Whole history"),
    action("Trim…", keep, ".writes"),
    stream.state === "open"
      ? action("Close", close, ".writes.danger")
      : deleteButton({ id: stream.id, title }, address, "live"),
  );
}

function whyNotLive(stream, answers) {
  const last = answers.findLast((answer) => answer.tune != null);
  const record = last ? ` Its last tune was ${tuneText(last)}, at ${localTime(1000 * last.time)}.` : "";
  if (stream.state !== "open") return `This stream is closed.${record}`;
  return stream.frames ? `No frames are arriving from this stream.${record}` : "Waiting for the first frame.";
}

function headline({ live, ago }, shown) {
  const last = live ? shown.at(-1) : null;
  const answered = shown.filter((answer) => answer.tune != null);
  return {
    Tune: last ? tuneText(last) : "No data",
    "Error (1σ)": formatValue(last?.sigma),
    Stability: last?.tune == null ? "–" : last.stable ? "Stable" : "Unstable",
    "Frames with a tune": last ? `${Math.round((100 * answered.length) / shown.length)}%` : "–",
    "Last frame": ago,
  };
}

function timeFigure(title, y_title, traces, end, span) {
  return {
    title,
    x_title: `Time before the last frame, at ${localTime(1000 * end)} [s]`,
    y_title,
    traces,
    layout: { xaxis: { range: [-span, 0] }, uirevision: span },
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
  return timeFigure("Tune", "Fractional tune", [band, { name: "Tune ± 2σ", mode: "lines", x, y }], end, span);
}

function stabilityFigure(answers, end, span, unit) {
  const x = answers.map((answer) => answer.time - end);
  const traces = ["fast", "slow"].map((name) => ({
    name: words(name),
    mode: "lines",
    x,
    y: answers.map((answer) => answer[name]),
  }));
  return timeFigure(
    "Stability",
    `Mean change a frame [${unit === "window" ? "share of a 100-bin window" : unit}]`,
    traces,
    end,
    span,
  );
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
