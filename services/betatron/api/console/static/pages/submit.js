/* Choosing a job kind, and its form. Both come from the kinds' declarations. */

import { ApiError, get, kinds, path, submitJob } from "../api.js";
import { exampleButton } from "../examples.js";
import { parameterFields } from "../form/parameters.js";
import { recordFields } from "../form/record.js";
import { el } from "../report/report.js";
import { go, heading, jobLink, problem, toast, words } from "../widgets.js";

const MAIN = { tune: "What is the tune?", magnets: "Which magnets are wrong?" };

// Optional, but too often needed to be folded away.
const UP_FRONT = ["channel", "channels", "method", "exciter"];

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
  const groupOf = ({ name, product }) =>
    product === "model"
      ? "Train"
      : product !== "result"
        ? "Simulate and register"
        : /^(evaluate|study)\./.test(name)
          ? "Evaluate and study"
          : "Analyse";
  for (const title of ["Analyse", "Simulate and register", "Train", "Evaluate and study"]) {
    const members = others.filter((kind) => groupOf(kind) === title);
    if (members.length) root.append(el("h2.group", title), el("div.tiles", members.map(tile)));
  }
}

export async function formPage(root, { parts: [name], query, kept }) {
  const kind = (await kinds()).get(name);
  if (!kind) throw new ApiError(404, { message: `there is no job kind “${name}”` });
  kept.form ??= jobForm(kind, query.from && (await get(path`jobs/${query.from}`)));
  root.append(
    heading(MAIN[name] ?? words(name), firstParagraph(kind.description), exampleButton(kind)),
    kept.form,
  );
}

function jobForm(kind, earlier) {
  const { fields: params, pairs, measured, asParams } = parameterFields(kind, earlier);
  const { fields: record, note } = recordFields(earlier, measured);
  const first = (one) => one.required || one.name in kind.example.params || UP_FRONT.includes(one.name);
  const [main, rest] = [params.filter(first), params.filter((one) => !first(one))];
  const failure = el("div");
  const button = el("button.primary", "Run");

  async function submit(event) {
    event.preventDefault();
    button.disabled = true;
    button.textContent = form.querySelector("progress") ? "Waiting for the upload…" : "Run";
    failure.replaceChildren();
    try {
      const [values, extra] = await Promise.all([valuesOf(params), valuesOf(record)]);
      if (!values || !extra) throw new Error("a field needs correcting");
      const { labels, ...others } = extra;
      const job = await submitJob({ kind: kind.name, params: asParams(values), ...others, ...labels });
      // The user may have gone on to another page while the files uploaded.
      if (form.isConnected) go(path`jobs/${job.id}`);
      else toast("started ", jobLink(job));
    } catch (error) {
      if (!form.isConnected)
        toast(`${words(kind.name)} didn't start: ${error.message}. Go back to its form.`);
      const placed = placeErrors(error.detail ?? {}, params, record);
      const wrong = form.querySelector(".field.invalid");
      if (!wrong || (error instanceof ApiError && !placed)) failure.append(problem(error.message));
      wrong?.closest("details")?.setAttribute("open", "");
      wrong?.scrollIntoView({ block: "center" });
    } finally {
      Object.assign(button, { disabled: false, textContent: "Run" });
    }
  }

  const grid = (fields, between) => {
    const [wide, narrow] = [true, false].map((is) =>
      fields.filter((one) => one.wide === is).map((one) => one.element),
    );
    return el("div.fields", wide, between, narrow);
  };
  const open = !main.length || rest.some((one) => one.changed);
  const form = el(
    "form.stack",
    { onsubmit: submit, novalidate: true },
    main.length > 0 && el("section.card", grid(main, pairs)),
    rest.length > 0 && el("details.card", { open }, el("summary", "More options"), grid(rest)),
    note,
    el("section.card", grid(record)),
    failure,
    el("div.actions", button),
  );
  return form;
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
