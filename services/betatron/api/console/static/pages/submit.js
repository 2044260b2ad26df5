/* Choosing a job kind, and its form. Both come from the kinds' declarations. */

import { ApiError, get, kinds, path, post } from "../api.js";
import { exampleButton } from "../examples.js";
import { channelControl } from "../form/channel.js";
import { field, plain, textControl, valueControl } from "../form/fields.js";
import { choiceControl, filesControl, storedInputs } from "../form/inputs.js";
import { el } from "../report/report.js";
import { go, heading, localTime, parseLabels, problem, words } from "../widgets.js";
import { inputName } from "./job.js";

const MAIN = { tune: "What is the tune?", magnets: "Which magnets are wrong?" };

const firstParagraph = (text) => text.split("\n\n")[0].replaceAll("`", "");

export async function kindsPage(root) {
  const all = [...(await kinds()).values()];
  const open = (kind) => ({ href: path`#/new/${kind.name}` });
  const featured = (kind) =>
    el(
      "section.card.featured",
      el("h2", MAIN[kind.name]),
      el("p.muted", firstParagraph(kind.description)),
      el("div.actions", el("a.button.primary", open(kind), "Use my files"), exampleButton(kind)),
    );
  const tile = (kind) =>
    el(
      "a.card.tile",
      open(kind),
      el("h2", words(kind.name)),
      el("p.muted", firstParagraph(kind.description)),
    );
  const others = all.filter((kind) => !(kind.name in MAIN));
  root.append(
    heading("New job"),
    el(
      "div.columns",
      Object.keys(MAIN).map((name) => featured(all.find((kind) => kind.name === name))),
    ),
  );
  const groups = {
    "Simulate and register": ["dataset", "lattice"],
    Train: ["model"],
    "Evaluate and study": ["result"],
  };
  for (const [title, products] of Object.entries(groups)) {
    const members = others.filter((kind) => products.includes(kind.product));
    if (members.length) root.append(el("h2.group", title), el("div.tiles", members.map(tile)));
  }
}

export async function formPage(root, { parts: [name], query }) {
  const kind = (await kinds()).get(name);
  if (!kind) throw new ApiError(404, { message: `there is no job kind “${name}”` });
  const [earlier, stored] = await Promise.all([query.from && get(path`jobs/${query.from}`), storedInputs()]);
  const params = parameterFields(kind, earlier, stored);
  const record = recordFields(earlier);
  const first = (one) =>
    one.required ||
    one.name in kind.example.params ||
    one.name.startsWith("channel") ||
    one.name === "method";
  const rest = params.filter((one) => !first(one));
  const failure = el("div");
  const button = el("button.primary", "Run");

  async function submit(event) {
    event.preventDefault();
    button.disabled = true;
    failure.replaceChildren();
    try {
      const [values, extra] = [await valuesOf(params), await valuesOf(record)];
      if (!values || !extra) return;
      const { tags, labels } = parseLabels(extra.labels ?? "");
      const pairs = labels.map((label) => label.split(/=(.*)/).slice(0, 2));
      const measured_at = extra.measured_at && new Date(extra.measured_at).toISOString();
      const job = await post("jobs", {
        ...extra,
        kind: name,
        params: values,
        tags,
        labels: Object.fromEntries(pairs),
        measured_at,
      });
      go(path`jobs/${job.id}`);
    } catch (error) {
      if (!placeErrors(error.detail ?? {}, params, record)) failure.append(problem(error.message));
    } finally {
      button.disabled = false;
      const wrong = root.querySelector(".field.invalid");
      wrong?.closest("details")?.setAttribute("open", "");
      wrong?.scrollIntoView({ block: "center" });
    }
  }

  const grid = (fields) =>
    el(
      "div.fields",
      fields.map((one) => one.element),
    );
  const folded = (title, fields, open) => el("details.card", { open }, el("summary", title), grid(fields));
  root.append(
    heading(MAIN[name] ?? words(name), firstParagraph(kind.description), exampleButton(kind)),
    el(
      "form.stack",
      { onsubmit: submit, novalidate: true },
      params.some(first) && el("section.card", grid(params.filter(first))),
      rest.length > 0 && folded("More options", rest, !params.some(first) || rest.some((one) => one.changed)),
      el("section.card", grid(record)),
      failure,
      el("div.actions", button),
    ),
  );
}

function parameterFields(kind, earlier, stored) {
  const { properties, required = [], $defs } = kind.params;
  const controls = {};
  for (const [name, schema] of Object.entries(properties)) {
    const value = earlier ? earlier.params[name] : schema.default;
    const label = (reference) => (earlier ? inputName(earlier, reference) : reference);
    const builtIn = kind.inputs[name];
    if (builtIn?.includes(schema.default)) controls[name] = choiceControl(builtIn, stored, value, label);
    else if (builtIn) controls[name] = filesControl(schema, builtIn, stored, value, label);
    else controls[name] = valueControl(schema, $defs, value, kind.example.params[name]);
  }
  const recording = Object.values(controls).find((control) => control.watch);
  const channel = Object.keys(controls).find((name) => /^channels?$/.test(name));
  if (recording && channel)
    controls[channel] = channelControl(controls[channel], recording, plain(properties[channel], $defs));
  const fields = Object.entries(properties).map(([name, schema]) => ({
    ...field(name, words(name), schema.description, controls[name], required.includes(name)),
    changed: earlier && JSON.stringify(earlier.params[name]) !== JSON.stringify(schema.default),
  }));
  return fields.sort((a, b) => b.wide - a.wide);
}

function recordFields(earlier) {
  // A beam or plane that was read from the channel's name is read again, since the channel may change.
  const own = Object.entries(earlier?.labels ?? {}).filter(
    ([name, value]) => String(earlier.summary?.channels?.[0]?.[name]) !== value,
  );
  const labels = earlier && [...own.map((pair) => pair.join("=")), ...earlier.tags].join(", ");
  const measured = earlier?.measured_at && localTime(earlier.measured_at).replace(" ", "T");
  return [
    field(
      "name",
      "Name",
      "For the list of jobs. Later jobs can take the output by this name.",
      textControl({ value: earlier?.name }),
    ),
    field(
      "labels",
      "Labels and tags",
      "To search and plot the history by.",
      textControl({ value: labels, placeholder: "fill=9000, beam=1, ramp" }),
    ),
    field(
      "measured_at",
      "Measured at",
      "Its place in the history, in your time zone.",
      textControl({ type: "datetime-local", step: 1, value: measured }),
    ),
  ];
}

/** The values that are filled in, or null if a field shows an error. */
async function valuesOf(fields) {
  const values = await Promise.all(fields.map(async (one) => [one.name, await one.read()]));
  return fields.some((one) => one.invalid())
    ? null
    : Object.fromEntries(values.filter(([, value]) => value !== undefined));
}

/** Shows each of the server's objections beside its field. Returns whether they all had one. */
function placeErrors(detail, params, record) {
  const placed = Object.entries(detail).map(([location, reasons]) => {
    const [head, name] = location.split(".");
    const owner =
      head === "params"
        ? params.find((one) => one.name === name)
        : record.find((one) => one.name === head.replace("tags", "labels"));
    owner?.fail(reasons.join(" "));
    return owner;
  });
  return placed.length > 0 && placed.every(Boolean);
}
