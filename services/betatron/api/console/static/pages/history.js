/* A tune or a magnet over time, across jobs and streams. */

import { ApiError, download, get, path } from "../api.js";
import { drawFigure, el, release, table } from "../report/report.js";
import { localTime, parseTime, timeSpan, ZONE } from "../typed.js";
import { action, card, empty, heading, link, pageTabs, problem, remember, searchBox } from "../widgets.js";
import { bandTrace } from "./live.js";

const [MOST_MAGNETS, MOST_SOURCES] = [20, 200];

export async function historyPage(root, { parts: [what = "tunes"], query, signal }) {
  const view = new Map([
    ["tunes", tuneView],
    ["magnets", magnetView],
  ]).get(what);
  if (!view) throw new ApiError(404, { message: "there is no such history" });
  const body = el("div.stack");
  const times = Object.fromEntries(
    ["since", "until"].map((name) => [
      name,
      el("input", { name, placeholder: "2026-05-01 08:30", autocomplete: "off" }),
    ]),
  );
  let latest = 0;

  function filters() {
    // The address holds times in UTC, so that a link means the same everywhere.
    for (const [name, box] of Object.entries(times)) {
      query[name] &&= parseTime(query[name], { dayEnd: name === "until" });
      box.value = query[name] ? localTime(query[name]) : "";
    }
    const { q, since, until, source, magnet } = query;
    return { q, since, until, source, magnet: magnet?.split(/[\s,]+/) };
  }

  async function update() {
    const asked = ++latest;
    const found = await fetchRows().catch((error) => error);
    if (asked !== latest || signal.aborted) return;
    release(body);
    if (found instanceof Error) return body.replaceChildren(problem(found.message));
    if (!found.items.length)
      return body.replaceChildren(
        empty(`No ${what} found`, el("p", "Each finished job of this kind adds to the history.")),
      );
    const { figures, part, columns, sources } = view(found);
    const plots = figures.map(() => el("div.plot"));
    const cut =
      sources.length > MOST_SOURCES &&
      `The newest ${MOST_SOURCES} of ${sources.length.toLocaleString("en")}.`;
    body.replaceChildren(
      card(null, plots, part && el("p.caption", part)),
      card(
        "Sources",
        table(
          ["Job or stream", "Time", "Fill", "Beam", "Method", ...columns],
          sources.slice(-MOST_SOURCES).reverse(),
        ),
        cut && el("p.caption", cut),
      ),
    );
    await Promise.all(
      plots.map(async (plot, place) => {
        await drawFigure(plot, { ...figures[place], tab: query.q });
        plot.on("plotly_relayout", zoomed);
      }),
    );
  }

  async function fetchRows() {
    const wanted = filters();
    remember(query);
    return get(`history/${what}`, wanted);
  }

  /** Zooming in asks again, for the frames that were averaged away. */
  function zoomed(change) {
    if (!("xaxis.range[0]" in change || "xaxis.autorange" in change)) return;
    [query.since, query.until] = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
    update();
  }

  const save = (format) =>
    action(format === "parquet" ? "Parquet" : format.toUpperCase(), () =>
      download(`history/${what}`, `${what}.${format}`, { ...filters(), format }),
    );
  const names = what === "magnets" ? await newestMagnets() : [];
  if (signal.aborted) return;
  if (what === "magnets") query.magnet ??= names[0];
  const magnet = { name: "magnet", value: query.magnet, list: "magnets", autocomplete: "off" };
  root.append(
    heading("History", [
      el("span", `Times are in ${ZONE}.`),
      query.source && ["From one source.", link(`history/${what}`, "Show all")],
    ]),
    el(
      "div.toolbar",
      pageTabs("history", ["tunes", "magnets"], what),
      el("div.actions.downloads", ["csv", "parquet", "tfs"].map(save)),
    ),
    el(
      "div.filters",
      { onchange: ({ target }) => ((query[target.name] = target.value), update()) },
      what === "magnets" &&
        el("input.grow", { ...magnet, placeholder: "Magnets, by name", "aria-label": "Magnets" }),
      searchBox(query.q, "a name, #tag, fill=9000, beam=1"),
      el("label", "From", times.since),
      el("label", "to", times.until),
      el(
        "datalist",
        { id: "magnets" },
        names.map((value) => el("option", { value })),
      ),
    ),
    body,
  );
  await update();
}

/** The magnets of the newest result, the most significant error first. */
async function newestMagnets() {
  const [job] = (await get("jobs", { kind: "magnets", state: "succeeded", limit: 1 })).items;
  const rows = job ? (await get("history/magnets", { source: job.id })).items : [];
  return bySignificance(rows);
}

function bySignificance(rows) {
  const significance = (row) =>
    Math.max(Math.abs(row.error / row.sigma) || 0, Math.abs(row.roll / row.roll_sigma) || 0);
  return [...new Set(rows.toSorted((a, b) => significance(b) - significance(a)).map((row) => row.magnet))];
}

// plotly.js knows no time zones, so it is given the local time as text.
const plotTime = (row) =>
  `${localTime(row.time)}.${String(new Date(row.time).getMilliseconds()).padStart(3, "0")}`;

const timeFigure = (title, y_title, traces) => ({
  title,
  x_title: `Time in ${ZONE}`,
  y_title,
  traces,
  layout: { height: 420, showlegend: true },
});

const titleOf = (source) => source.title ?? source.name ?? "Stream";

const sourceCells = (source, time) => [
  link(
    source.origin === "stream" ? path`live/${source.source}` : path`jobs/${source.source}`,
    titleOf(source),
  ),
  el("time", { datetime: time }, localTime(time)),
  source.fill,
  source.beam,
  source.method,
];

function tuneView({ items, curves, averaged_over }) {
  const curveOf = (row) => `${row.source}/${row.channel}`;
  const rowsOf = Map.groupBy(items, curveOf);
  // A null breaks the line: at each gap, and between sources.
  const pointsOf = (curve) => [
    ...rowsOf.get(curveOf(curve)).flatMap((row, place) => (curve.gaps.includes(place) ? [null, row] : [row])),
    null,
  ];
  function seriesName({ beam, plane, channel, method }) {
    const signal = [beam && `Beam ${beam}`, plane ?? (channel > 1 && `channel ${channel}`)]
      .filter(Boolean)
      .join(" ");
    return [signal, method].filter(Boolean).join(", ") || "Tune";
  }
  const traces = [...Map.groupBy(curves, seriesName)].flatMap(([name, series]) => {
    const own = series.map(pointsOf);
    const points = own.flat();
    const x = points.map((row) => row && plotTime(row));
    const text = own.flatMap((rows, place) => rows.map(() => titleOf(series[place])));
    const marker = { size: items.length > 100 ? 3 : 7 };
    return [
      bandTrace(
        name,
        x,
        points.map((row) => row && [row.low, row.high]),
      ),
      { name, mode: "lines+markers", marker, x, y: points.map((row) => row?.tune), text },
    ];
  });
  const title = averaged_over ? `Tune, in means over ${timeSpan(averaged_over)}` : "Tune";
  const frames = curves.reduce((sum, curve) => sum + curve.frames, 0).toLocaleString("en");
  return {
    figures: [timeFigure(title, "Fractional tune", traces)],
    part:
      averaged_over &&
      `Each point is a mean over ${timeSpan(averaged_over)}, and the band its extremes. ` +
        `Zoom in for single frames. The downloads have all ${frames}.`,
    columns: ["Plane", "Frames", "Last tune"],
    sources: curves.map((curve) => [
      ...sourceCells(curve, curve.start),
      curve.plane,
      curve.frames,
      curve.last_tune.toFixed(5),
    ]),
  };
}

function magnetView({ items }) {
  const magnets = bySignificance(items);
  const shown = new Set(magnets.slice(0, MOST_MAGNETS));
  const several = new Set(items.map((row) => row.method)).size > 1;
  const seriesName = (row) => (several && row.method ? `${row.magnet}, ${row.method}` : row.magnet);
  const series = [...Map.groupBy(items, seriesName)].filter(([, own]) => shown.has(own[0].magnet));
  const scaled = (value, scale) => (value === null ? null : scale * value);
  const traces = (value, sigma, scale) =>
    series.map(([name, own]) => ({
      name,
      mode: "markers",
      marker: { size: 8 },
      x: own.map(plotTime),
      y: own.map((row) => scaled(row[value], scale)),
      error_y: { array: own.map((row) => scale * row[sigma]), thickness: 1.5, width: 4 },
      text: own.map(titleOf),
    }));
  // Only a measurement with coupling gives rolls.
  const hasRolls = items.some((row) => row.roll !== null);
  return {
    figures: [
      timeFigure("Magnet errors", "Relative gradient error [10⁻⁴]", traces("error", "sigma", 1e4)),
      ...(hasRolls ? [timeFigure("Rolls", "Roll [mrad]", traces("roll", "roll_sigma", 1e3))] : []),
    ],
    part:
      magnets.length > shown.size &&
      `The plot shows the ${shown.size} most significant of ${magnets.length} magnets. ` +
        `Name those that you want. The downloads have all.`,
    columns: ["Magnet", "Error [10⁻⁴]", "σ [10⁻⁴]", ...(hasRolls ? ["Roll [mrad]", "σ [mrad]"] : [])],
    sources: items.map((row) => [
      ...sourceCells(row, row.time),
      row.magnet,
      1e4 * row.error,
      scaled(row.sigma, 1e4),
      ...(hasRolls ? [scaled(row.roll, 1e3), scaled(row.roll_sigma, 1e3)] : []),
    ]),
  };
}
