/* Two reports' figures drawn as one. Each side is a job with its `report`, `name` and `colour`. */

const DASHES = ["solid", "dash", "dot", "dashdot"];
const SYMBOLS = ["circle", "diamond", "square", "triangle-up"];

/** The `sections` that both have, and why the others are `missing`. */
export function overlaid(sides) {
  const byTitle = sides.map(({ report }) =>
    Map.groupBy(
      report.sections.filter((section) => section.traces),
      (figure) => figure.title,
    ),
  );
  const [sections, lacking] = [[], []];
  for (const title of new Set(byTitle.flatMap((figures) => [...figures.keys()]))) {
    const lists = byTitle.map((figures) => figures.get(title) ?? []);
    const pairs = paired(lists, sides);
    for (const pair of pairs) {
      const [a, b] = pair;
      if (a.y_title !== b.y_title)
        lacking.push([title, `the axes differ, “${a.y_title}” and “${b.y_title}”`]);
      else if (imageOf(a)?.z.bdata !== imageOf(b)?.z.bdata)
        lacking.push([title, "two different images can't be overlaid"]);
      else sections.push(merged(pair, sides));
    }
    lists.forEach((figures, side) => {
      for (const figure of figures.filter((figure) => !pairs.flat().includes(figure))) {
        const what = lists[1 - side].length ? signalOf(figure, sides[side].job) : "it";
        lacking.push([title, `only job ${"AB"[side]} has ${what}`]);
      }
    });
  }
  const missing = [...Map.groupBy(lacking, ([, why]) => why)].map(
    ([why, titles]) => `${[...new Set(titles.map(([title]) => title))].join(", ")}: ${why}.`,
  );
  return { sections, missing: sections.length || missing.length ? missing : ["Neither report has a plot."] };
}

/** What a figure shows: its tab's beam, plane or channel. A report of one channel has no tabs. */
function signalOf(figure, job) {
  const channel = job.summary?.channels?.[0];
  return figure.tab?.replace(/^\d+: /, "") || channel?.plane || channel?.channel || "";
}

/** Figures of the same signal. If each side has only one, those two, whatever they are called. */
function paired([first, second], [a, b]) {
  if (first.length === 1 && second.length === 1) return [[first[0], second[0]]];
  const left = [...second];
  return first.flatMap((figure) => {
    const place = left.findIndex((other) => signalOf(other, b.job) === signalOf(figure, a.job));
    return place < 0 ? [] : [[figure, ...left.splice(place, 1)]];
  });
}

const imageOf = (figure) => figure.traces.find((trace) => trace.type === "heatmap");

function merged(pair, sides) {
  const image = imageOf(pair[0]);
  const signals = pair.map((figure, side) => signalOf(figure, sides[side].job));
  const traces = pair.flatMap((figure, side) => marks(figure, sides[side], side));
  const [x, y] = ["xaxis", "yaxis"].map((axis) => pair.map((figure) => figure.layout?.[axis]?.range));
  // Over time, a few wild frames would flatten the curves. Elsewhere a lone high point is the finding.
  const overTime = pair[0].x_title.startsWith("Time") && !image;
  const range = union(y) ?? (overTime ? steadyRange(traces) : undefined);
  const { layout = {} } = pair[0];
  const hidden =
    range &&
    traces.filter(isCurve).some((trace) => numbers(trace.y).some((v) => v < range[0] || v > range[1]));
  return {
    ...pair[0],
    tab: pair.some((figure) => figure.tab) ? [...new Set(signals)].join(" and ") : "",
    traces: image ? [image, ...traces] : traces,
    layout: { ...layout, xaxis: { ...layout.xaxis, range: union(x) }, yaxis: { ...layout.yaxis, range } },
    caption: hidden ? "Outliers lie beyond the axis. Double-click to see them." : "",
  };
}

/** The two reports' facts, named alike: "Last tune (2: H)" of one and "Last tune" of a job of H alone are one row. */
export function alignedFacts(sides) {
  const named = sides.map(({ report }) =>
    Object.entries(report.facts).map(([name, text]) => [name.replace(/\(\d+: /, "("), text]),
  );
  const all = named.flat().map(([name]) => name);
  return named.map((facts, side) => {
    const own = (name) => `${name} (${signalOf({}, sides[side].job)})`;
    return Object.fromEntries(
      facts.map(([name, text]) => [all.includes(own(name)) ? own(name) : name, text]),
    );
  });
}

/** A job's traces all have its colour, and differ in their dashes and symbols. */
function marks(figure, { name, colour }, side) {
  const traces = figure.traces.filter((trace) => trace.type !== "heatmap" && trace.visible !== "legendonly");
  const names = [...new Set(traces.map((trace) => trace.name))];
  return traces.map(({ legendgroup, ...trace }) => {
    const style = names.indexOf(trace.name) % DASHES.length;
    return {
      ...trace,
      name: names.length > 1 ? `${name}, ${trace.name}` : name,
      colour,
      line: { dash: DASHES[style] },
      marker: { symbol: SYMBOLS[style] + (side ? "-open" : "") },
    };
  });
}

const union = (ranges) =>
  ranges.every(Boolean) ? [Math.min(...ranges.flat()), Math.max(...ranges.flat())] : undefined;
const isCurve = (trace) => trace.y && trace.fill !== "toself";
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** The finite values of an array of a report, which may be packed (see document.py). */
function numbers(values) {
  if (Array.isArray(values)) return values.filter(Number.isFinite);
  const { buffer } = Uint8Array.from(atob(values.bdata), (character) => character.charCodeAt(0));
  return [...new { f8: Float64Array, f4: Float32Array, u1: Uint8Array }[values.dtype](buffer)].filter(
    Number.isFinite,
  );
}

/** What the curves' running medians span, plus their usual scatter. A step stays inside, and a spike doesn't. */
function steadyRange(traces) {
  const limits = traces.filter(isCurve).flatMap((trace) => {
    const values = numbers(trace.y);
    const steady = values.map((_, place) => median(values.slice(Math.max(0, place - 10), place + 11)));
    const scatter = 6 * median(values.map((value, place) => Math.abs(value - steady[place])));
    return values.length ? [Math.min(...steady) - scatter, Math.max(...steady) + scatter] : [];
  });
  const [low, high] = [Math.min(...limits), Math.max(...limits)];
  return high > low ? [low - (high - low) / 10, high + (high - low) / 10] : undefined;
}
