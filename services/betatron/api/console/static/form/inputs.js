/* Controls for a job's inputs: dropped files and folders, or what the server already has. */

import { upload } from "../api.js";
import { el, table } from "../report/report.js";
import { bar, select, words } from "../widgets.js";
import { asUploads, filesUnder } from "./files.js";
import { about, finder } from "./finder.js";

/** For an input whose default is built in, such as a method: a built-in name, or else files. */
export function choiceControl(input, given) {
  const isBuiltIn = input.builtIn.includes(given.reference);
  const options = [...input.builtIn.map((name) => [name, name]), ["", "A stored one, or a file of mine…"]];
  const choice = select({}, options, isBuiltIn ? given.reference : "");
  const files = filesControl({ ...input, builtIn: [] }, isBuiltIn ? [] : [given]);
  choice.onchange = () => (files.element.hidden = Boolean(choice.value));
  choice.onchange();
  async function read() {
    const reference = choice.value || (await files.read());
    if (!reference) throw new Error("give a file, or choose from the list.");
    return reference;
  }
  return { element: el("div.pickers", choice, files.element), read };
}

/**
 * Files upload as soon as they are chosen, so an item's `reference` may be a promise. `watch(listener)` tells of
 * the items, now and at each change.
 *
 * `input` has the `kind`, the `param`, its `builtIn` names, and its `room` if it is a list. In an `ordered` list, a
 * removed item leaves a null, whose place the next one takes. One that `startsOver` drops what was `given` as soon
 * as it gets something new.
 */
export function filesControl(input, given) {
  const { room, ordered } = input;
  const list = el("ol.chosen");
  const listeners = [];
  let items = [];

  function change(next) {
    items = next.slice(0, next.findLastIndex(Boolean) + 1);
    list.replaceChildren(...items.map(entry));
    list.dispatchEvent(new Event("input", { bubbles: true }));
    listeners.forEach((listener) => listener(items));
  }
  function entry(item, place) {
    const button = (sign, label, next) =>
      el(
        "button.link",
        { type: "button", title: label, "aria-label": label, onclick: () => change(next()) },
        sign,
      );
    const without = () => (item && ordered ? items.with(place, null) : items.toSpliced(place, 1));
    const swapped = () => items.toSpliced(place - 1, 2, item, items[place - 1]);
    return el(
      item ? "li" : "li.vacant",
      el("span", item?.name ?? "The next one goes here"),
      item?.status,
      item && ordered && place > 0 && button("←", `Move ${item.name} forward`, swapped),
      button("×", `Remove ${item?.name ?? "this place"}`, without),
    );
  }
  function add(item) {
    if (!room || (input.startsOver && items.every((one) => inherited.includes(one)))) return change([item]);
    change(items.includes(null) ? items.with(items.indexOf(null), item) : [...items, item]);
  }
  const described = (stored) => ({ ...stored, status: about(stored) });
  function send(files) {
    const progress = bar(0);
    const status = el("span.about", progress);
    const reference = upload(files, (fraction) => (progress.value = fraction)).then(({ id }) => id);
    reference.then(
      () => status.replaceChildren(files.length > 1 ? `${files.length} files` : "uploaded"),
      (error) => status.replaceChildren(el("span.error", error.message)),
    );
    add({ name: files[0][0].split("/")[0], reference, status });
  }
  const sendAll = (entries) => asUploads(entries, input).forEach(send);
  function picker(text, attributes, toEntries) {
    const chooser = el("input", { type: "file", hidden: true, ...attributes });
    chooser.onchange = () => (sendAll(toEntries([...chooser.files])), (chooser.value = ""));
    return [chooser, el("button.link", { type: "button", onclick: () => chooser.click() }, text)];
  }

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
      "Drop here, or choose ",
      picker("files", { multiple: true }, (files) => files.map((file) => [[file.name, file]])),
      " or a ",
      picker("folder", { webkitdirectory: true }, (files) => [
        files.map((file) => [file.webkitRelativePath, file]),
      ]),
    ),
    finder(input, (stored) => add(described(stored))),
  );
  const inherited = given.map(described);
  change(inherited);

  async function read() {
    if (items.includes(null))
      throw new Error(`place ${items.indexOf(null) + 1} is empty: fill it, or remove it.`);
    const references = await Promise.all(items.map((item) => item.reference));
    return room && references.length ? references : references[0];
  }
  return {
    element: el(room ? "div.many" : "div", zone, list),
    wide: true,
    read,
    watch: (listener) => (listeners.push(listener), listener(items)),
  };
}

/** Shows which `partner` goes with each item of the `data`. If `shared`, one serves all, and two the beams in turn. */
export function pairsView(controls, { data, partner, shared }) {
  const element = el("div.pairs");
  const lists = {};
  const name = (item) => item?.name ?? el("span.error", "missing");
  function draw() {
    const partners = lists[partner] ?? [];
    const rows = data.flatMap((list) =>
      (lists[list] ?? []).map((item, place) => [`${words(list)} ${place + 1}`, name(item)]),
    );
    const repeats = shared && partners.length <= 2 && rows.length % partners.length === 0;
    element.hidden = !rows.length || !partners.length || rows.length + partners.length < 3;
    while (rows.length < partners.length) rows.push(["", name(null)]);
    rows.forEach((row, place) => row.push(name(partners[repeats ? place % partners.length : place])));
    element.replaceChildren(table(["", "", `Its ${partner}`], rows));
  }
  for (const list of [...data, partner]) controls[list].watch((items) => ((lists[list] = items), draw()));
  return element;
}
