/* Finding a stored input: a search box that lists what fits. */

import { get } from "../api.js";
import { el } from "../report/report.js";
import { localTime } from "../typed.js";
import { bytes, chips, sentence, words } from "../widgets.js";

/** Offers the `builtIn` names, and what the server has for this `kind` and `param`, to `choose(input)`. */
export function finder({ kind, param, builtIn }, choose) {
  const list = el("ul.card", {
    id: `stored-${param}`,
    role: "listbox",
    hidden: true,
    tabindex: -1,
    // Or the search box would lose the focus, and close the list.
    onmousedown: (event) => event.preventDefault(),
  });
  const box = el("input", {
    role: "combobox",
    placeholder: "Use a stored one…",
    autocomplete: "off",
    "aria-controls": list.id,
    "aria-expanded": "false",
    oninput: () => search(),
    onclick: () => list.hidden && search(),
    onblur: () => show(false),
    onkeydown: pressed,
  });
  let [latest, active] = [0, -1];
  const options = () => [...list.querySelectorAll("[role=option]")];
  const option = (onclick, ...content) => el("li", { role: "option", onclick }, content);

  function show(open) {
    [list.hidden, box.ariaExpanded] = [!open, open];
    if (!open) activate(-1);
  }

  function activate(index) {
    active = index;
    for (const [place, one] of options().entries())
      Object.assign(one, { id: `${list.id}-${place}`, ariaSelected: place === index });
    box.setAttribute("aria-activedescendant", options()[index]?.id ?? "");
    options()[index]?.scrollIntoView({ block: "nearest" });
  }

  /** With a `cursor`, the next page is added to the list. */
  async function search(cursor) {
    const [asked, q] = [++latest, box.value.trim()];
    const earlier = cursor ? options().slice(0, -1) : [];
    list.replaceChildren(...earlier, el("li.muted", "Searching…"));
    show(true);
    const page = await get("inputs", { kind, param, q, cursor, limit: 20 }).catch((error) => ({
      items: [],
      error,
    }));
    if (asked !== latest) return;
    const names = cursor ? [] : builtIn.filter((name) => name.includes(q.toLowerCase()));
    const found = [...names.map((name) => ({ reference: name, name })), ...page.items].map((input) =>
      option(() => ((box.value = ""), show(false), choose(input)), el("strong", input.name), about(input)),
    );
    if (page.next_cursor) found.push(option(() => search(page.next_cursor), "Show older ones"));
    list.replaceChildren(...earlier, ...found);
    if (!options().length)
      list.append(el("li.muted", sentence(page.error?.message ?? "nothing stored fits.")));
    activate(earlier.length);
  }

  function pressed(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Escape") show(false);
    if (!step && event.key !== "Enter") return;
    event.preventDefault();
    if (list.hidden) search();
    else if (step) activate((active + step + options().length) % options().length);
    else options()[active]?.click();
  }

  return el("div.finder", box, list);
}

/** What tells an input from its namesakes. */
export function about({ name, title, kind, size, created_at, fingerprint, labels, tags }) {
  if (!fingerprint) return el("span.about", "built in");
  return el(
    "span.about",
    kind && el("span", name.startsWith(title) ? words(kind) : title),
    el("span", localTime(created_at).slice(0, 16)),
    size != null && bytes(size),
    el("code", { title: "The same for the same contents" }, fingerprint.slice(0, 6)),
    chips({ labels, tags }),
  );
}
