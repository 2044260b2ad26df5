/* One job: its progress while it runs, then its report and files. */

import { collectionOf, fileAddress, get, isActive, kinds, path, poll, post } from "../api.js";
import { drawReport, el, release, table, tabs } from "../report/report.js";
import {
  action,
  archiveButton,
  badge,
  bar,
  card,
  chips,
  deleteButton,
  duration,
  fileButton,
  fileTable,
  heading,
  problem,
  properties,
  resourceLink,
  when,
  words,
} from "../widgets.js";
import { lineage } from "./library.js";

const MAIN_FILES = /^(tune2?\.csv|tunes\.\w+|(magnets|changes)\.tfs|.*_correct\.madx|report\.html)$/;

export async function jobPage(root, { parts: [id], signal, kept }) {
  const [top, progress, log] = [el("div"), el("div.stack"), logView(id)];
  let [shown, checked] = [null, 0];
  root.append(top);
  await poll(signal, 0.1, async () => {
    // A job that has stopped can be retried from anywhere, so it is still watched, but at leisure.
    if (shown && !isActive(shown) && Date.now() - checked < 1000) return;
    // The server answers the moment the job ends.
    const job = await get(path`jobs/${id}`, { wait: shown && 1 });
    checked = Date.now();
    if (signal.aborted) return false;
    if (!isActive(job) && job.finished_at === shown?.finished_at) return;
    if (job.state !== shown?.state) top.replaceChildren(jobHeading(job));
    if (job.state === "succeeded") {
      root.replaceChildren(top, await resultView(job, log, kept));
      return false;
    }
    const [steps] = await Promise.all([stagesCard(job), log.update()]);
    progress.replaceChildren(...(job.error ? [problem(job.error)] : []), steps);
    if (!shown) root.append(progress, log.element, await parametersCard(job));
    shown = job;
  });
}

function jobHeading(job) {
  const change = (verb) => action(words(verb), () => post(path`jobs/${job.id}/${verb}`), ".writes");
  const took = job.finished_at && job.started_at && el("span", `took ${duration(job)}`);
  return heading(
    job.title,
    [badge(job.state), el("span", words(job.kind)), when(job.created_at), took, measuredAt(job), chips(job)],
    isActive(job) && change("cancel"),
    (job.state === "failed" || job.state === "cancelled") && change("retry"),
    el("a.button.writes", { href: path`#/new/${job.kind}?from=${job.id}` }, "Rerun with changes"),
    !isActive(job) && deleteButton(job, path`jobs/${job.id}`, "jobs"),
  );
}

export const measuredAt = (job) => job.measured_at && el("span", "measured ", when(job.measured_at));

export async function reportOf(resource) {
  const has = resource.files.some((file) => file.path === "report.json");
  return has ? get(fileAddress(resource.type, resource.id, "report.json")) : null;
}

export const productOf = (job) => get(path`${collectionOf(job.product)}/${job.id}`);

async function resultView(job, log, kept) {
  const resource = await productOf(job);
  const report = await reportOf(resource);
  const views = {
    Report: () => {
      const page = el("div");
      drawReport(page, report, "h2");
      return [page];
    },
    Summary: () => [card(null, properties(job.summary ?? {}))],
    Files: () => [card(null, fileTable(resource))],
    Inputs: async () => [await parametersCard(job), await lineage(resource)],
    Log: async () => [await stagesCard(job), await log.update()],
  };
  if (!report) delete views.Report;
  const body = el("div.stack");
  async function show(index) {
    kept.tab = index;
    const content = await Object.values(views)[index]();
    if (kept.tab !== index) return;
    release(body);
    body.replaceChildren(...content);
  }
  const wanted = resource.files.filter((file) => MAIN_FILES.test(file.path));
  const downloads = el(
    "div.actions.downloads",
    wanted.map((file) => fileButton(resource, file.path, file.path.replace(/^correction\//, ""))),
    archiveButton(resource),
  );
  return el("div.stack", el("div.toolbar", tabs(Object.keys(views), show, kept.tab), downloads), body);
}

async function parametersCard(job) {
  const inputs = (await kinds()).get(job.kind)?.inputs ?? {};
  const named = (reference) => {
    const input = job.inputs.find(({ id }) => id === reference.split("/")[0]);
    return input ? resourceLink({ ...input, title: inputOf(job, reference).name }) : reference;
  };
  const shown = Object.entries(job.params).map(([name, value]) => [
    name,
    name in inputs && value ? [value].flat().map(named) : value,
  ]);
  const record = {
    id: el("code", job.id),
    "submitted by": job.submitted_by,
  };
  const versions = Object.entries(job.versions ?? {})
    .map((pair) => pair.join(" "))
    .join(", ");
  return el(
    "div.columns",
    card("Parameters", properties(Object.fromEntries(shown))),
    card("Record", properties({ ...record, versions: versions || null })),
  );
}

/** The name and fingerprint of a job's input. A built-in one has only its name. */
export function inputOf(job, reference) {
  const stored = Object.values(job?.input_details ?? {}).flat();
  return stored.find((input) => input.reference === reference) ?? { reference, name: reference };
}

async function stagesCard(job) {
  const steps = (await get(path`jobs/${job.id}/steps`, { limit: 1000 })).items;
  const running = steps.filter((step) => step.state === "running");
  let earlier = 0;
  const rows = job.stages.map((stage) => {
    const done = Math.min(stage.count, Math.max(0, job.steps_done - earlier));
    earlier += stage.count;
    const own = steps.filter((step) => step.stage === stage.name);
    const partial = own.reduce((sum, step) => sum + (step.state === "running" ? step.progress : 0), 0);
    const cell = (step) =>
      el("i", { "data-state": step.state, title: `Step ${step.index + 1}: ${step.state}` });
    return el(
      "div.stage",
      el("div", el("strong", words(stage.name)), el("span.muted", ` on ${stage.queue}`)),
      stage.count > 1 && own.length === stage.count
        ? el("div.cells", own.map(cell))
        : bar((done + partial) / stage.count),
      el("span.muted", `${done} / ${stage.count}`),
    );
  });
  const row = (step) => [
    `${words(step.stage)} ${step.index + 1}`,
    step.worker,
    step.attempt,
    duration(step),
    step.message || "",
  ];
  const overall = isActive(job) ? `${Math.floor(100 * job.progress)}% done` : "Steps";
  return card(
    job.state === "queued" ? "Waiting for a worker" : overall,
    rows,
    running.length > 0 && table(["Running", "Worker", "Attempt", "For", "Doing"], running.map(row)),
  );
}

function logView(id) {
  const lines = el("pre.log");
  const element = card("Log", lines);
  let cursor;
  async function update() {
    const atEnd = lines.scrollTop + lines.clientHeight >= lines.scrollHeight - 5;
    for (let more = true; more; ) {
      const page = await get(path`jobs/${id}/log`, { cursor, limit: 1000 });
      for (const { time, level, message } of page.items) {
        lines.append(
          el("span.muted", `${new Date(time).toLocaleTimeString("sv")}  `),
          el("span", { "data-level": level.toLowerCase() }, `${message}\n`),
        );
      }
      cursor = page.items.at(-1)?.id ?? cursor;
      more = page.next_cursor;
    }
    if (atEnd) lines.scrollTop = lines.scrollHeight;
    return element;
  }
  return { element, update };
}
