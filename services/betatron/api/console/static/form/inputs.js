/* Controls for a job's inputs: dropped files and folders, or what the server already has. */

import { get, path, upload } from "../api.js";
import { el } from "../report/report.js";
import { bar, localTime } from "../widgets.js";
import { plain } from "./fields.js";

/** What is stored, as groups of [reference, label]. */
export async function storedInputs() {
  const recent = async (collection) => (await get(collection, { limit: 30 })).items;
  const [Models, Lattices, Datasets, Uploads] = await Promise.all(
    ["models", "lattices", "datasets", "uploads"].map(recent),
  );
  const isExample = (item) => item.summary?.format === "example";
  const label = (item) =>
    `${item.name ?? item.summary?.format ?? item.id} (${localTime(item.created_at).slice(0, 16)})`;
  const groups = Object.entries({ Uploads, Lattices, Models, Datasets }).map(([title, items]) => [
    title,
    items.filter((item) => !isExample(item)).map((item) => [item.id, label(item)]),
  ]);
  const example = Datasets.find(isExample);
  const files = example ? (await get(path`datasets/${example.id}`)).files : [];
  const entries = [...new Set(files.map((file) => file.path.split("/")[0]))].filter(
    (entry) => entry !== "summary.json",
  );
  return {
    ...Object.fromEntries(groups),
    Examples: entries.map((entry) => [`${example.id}/${entry}`, `example/${entry}`]),
  };
}

function options(groups) {
  const filled = Object.entries(groups).filter(([, items]) => items.length);
  return filled.map(([label, items]) =>
    el(
      "optgroup",
      { label },
      items.map(([value, text]) => el("option", { value }, text)),
    ),
  );
}

const named = (names) => names.map((name) => [name, name]);

/** For an input whose default is built in, such as a method: a built-in name, a stored model or a file. */
export function choiceControl(builtIn, stored, value, label) {
  const groups = { "Built in": named(builtIn), Models: stored.Models };
  const listed = Object.values(groups).some((items) => items.some(([reference]) => reference === value));
  const own = el("option", { value: "" }, "A file of mine…");
  const choice = el("select", options({ ...groups, Earlier: listed ? [] : [[value, label(value)]] }), own);
  const files = filesControl({}, [], {}, null, label);
  choice.value = value;
  choice.onchange = () => (files.element.hidden = !own.selected);
  choice.onchange();
  async function read() {
    const reference = own.selected ? await files.read() : choice.value;
    if (!reference) throw new Error("give a file, or choose from the list.");
    return reference;
  }
  return { element: el("div.pickers", choice, files.element), read };
}

/** Files upload as soon as they are chosen. `watch(listener)` tells of the first item's reference. */
export function filesControl(schema, builtIn, stored, value, label) {
  const many = plain(schema).type === "array";
  const list = el("ol.chosen");
  const listeners = [];
  let items = [];

  function changed() {
    list.replaceChildren(...items.map((item) => item.element));
    list.dispatchEvent(new Event("input", { bubbles: true }));
    const first = items[0];
    Promise.resolve(first?.reference).then(
      (reference) => first === items[0] && listeners.forEach((listener) => listener(reference)),
      () => {},
    );
  }
  function add(name, reference, status) {
    const remove = () => ((items = items.filter((other) => other !== item)), changed());
    const cross = el("button.link", { type: "button", onclick: remove, "aria-label": `Remove ${name}` }, "✕");
    const item = { reference, element: el("li", el("span", name), status, cross) };
    items = many ? [...items, item] : [item];
    changed();
  }
  function send(files) {
    if (!files.length) return;
    const progress = bar(0);
    const status = el("span.muted", progress);
    const reference = upload(files, (fraction) => (progress.value = fraction)).then(
      (resource) => resource.id,
    );
    reference.then(
      () => status.replaceChildren(files.length > 1 ? `${files.length} files` : "uploaded"),
      (error) => status.replaceChildren(el("span.error", error.message)),
    );
    add(files[0][0].split("/")[0], reference, status);
  }
  /** Each file or folder is one item of a list. Several that are given for one input form a folder. */
  function sendAll(entries) {
    if (many || entries.length === 1) entries.forEach(send);
    else send(entries.flat().map(([name, file]) => [`files/${name}`, file]));
  }
  function picker(text, attributes, toEntries) {
    const input = el("input", { type: "file", hidden: true, ...attributes });
    input.onchange = () => (sendAll(toEntries([...input.files])), (input.value = ""));
    return [input, el("button.link", { type: "button", onclick: () => input.click() }, text)];
  }

  const existing = el(
    "select",
    { "aria-label": "Stored inputs" },
    el("option", { value: "" }, "Use a stored one…"),
    options({ "Built in": named(builtIn), ...stored }),
  );
  existing.hidden = existing.length === 1;
  existing.onchange = () => (add(existing.selectedOptions[0].text, existing.value), (existing.value = ""));
  const zone = el(
    "div.drop",
    {
      ondragover: () => zone.classList.add("over"),
      ondragleave: () => zone.classList.remove("over"),
      ondrop: async ({ dataTransfer }) => {
        zone.classList.remove("over");
        const dropped = [...dataTransfer.items].filter((item) => item.kind === "file");
        sendAll(await Promise.all(dropped.map((item) => filesUnder(item.webkitGetAsEntry()))));
      },
    },
    el(
      "span",
      "Drop here, or choose a ",
      picker("file", { multiple: true }, (files) => files.map((file) => [[file.name, file]])),
      " or a ",
      picker("folder", { webkitdirectory: true }, (files) => [
        files.map((file) => [file.webkitRelativePath, file]),
      ]),
    ),
    existing,
  );
  [value ?? []].flat().forEach((reference) => add(label(reference), reference));

  async function read() {
    const references = await Promise.all(items.map((item) => item.reference));
    return many && references.length ? references : references[0];
  }
  return {
    element: el(many ? "div.many" : "div", zone, list),
    wide: true,
    read,
    watch: (listener) => listeners.push(listener),
  };
}

/** The [path, File] pairs of a dropped file or folder. */
async function filesUnder(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise(entry.file.bind(entry))]];
  const reader = entry.createReader();
  const children = [];
  // The browser hands a folder's entries over in batches.
  for (let batch; (batch = await new Promise(reader.readEntries.bind(reader))).length;)
    children.push(...batch);
  return (await Promise.all(children.map(filesUnder))).flat();
}
