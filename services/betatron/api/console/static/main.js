/* Signs in, and shows the page that the address names. */

import { ApiError, get, key, nextVisit, uniqueText } from "./api.js";
import { comparePage } from "./pages/compare.js";
import { historyPage } from "./pages/history.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { libraryPage, resourcePage } from "./pages/library.js";
import { streamPage, streamsPage } from "./pages/live.js";
import { formPage, kindsPage } from "./pages/submit.js";
import { workersPage } from "./pages/workers.js";
import { el, loadPlotly, release } from "./report/report.js";
import { empty, link, problem, sentence } from "./widgets.js";

// By the first part of the address, then by how many parts follow it.
const PAGES = new Map([
  ["jobs", [jobsPage, jobPage]],
  ["new", [kindsPage, formPage]],
  ["compare", [comparePage]],
  ["live", [streamsPage, streamPage]],
  ["history", [historyPage, historyPage]],
  ["library", [libraryPage, libraryPage, resourcePage]],
  ["workers", [workersPage]],
]);

const main = document.querySelector("main");
const nav = document.querySelector("nav");
// For each entry of the browser's history, what its page wants to have again after Back.
const memories = new Map();
let kept = {};

function clear() {
  kept.scroll = scrollY;
  release(main);
  main.replaceChildren();
  return [main.appendChild(el("div.page")), nextVisit()];
}

function recall() {
  if (!history.state) history.replaceState(uniqueText(), "");
  if (!memories.has(history.state)) memories.set(history.state, {});
  return memories.get(history.state);
}

async function route() {
  const given = location.hash.match(/^#key=(.+)/);
  if (given) {
    key.set(decodeURIComponent(given[1]));
    history.replaceState(null, "", "#/jobs");
    nav.hidden = true;
  }
  if (!key.get()) return signIn();
  const [root, signal] = clear();
  kept = recall();
  const [address, query] = location.hash.slice(2).split("?");
  try {
    if (nav.hidden) await greet();
    const [section, ...parts] = (address || "jobs").split("/").map(decodeURIComponent);
    for (const entry of nav.querySelectorAll(".pages a"))
      entry.ariaCurrent = entry.hash === `#/${section}` ? "page" : null;
    const page = PAGES.get(section)?.[parts.length];
    if (!page) throw new ApiError(404, { message: "there is no such page" });
    if (signal.aborted) return;
    scrollTo(0, 0);
    await page(root, { parts, query: Object.fromEntries(new URLSearchParams(query)), signal, kept });
    if (kept.scroll && !signal.aborted) scrollTo(0, kept.scroll);
  } catch (error) {
    root.replaceChildren(empty(sentence(error.message), link("jobs", "Back to the jobs")));
    if (!(error instanceof ApiError)) throw error;
  }
}

async function greet() {
  const caller = await get("keys/current");
  document.getElementById("caller").textContent =
    caller.name + (caller.access === "read" ? " (read-only)" : "");
  document.body.dataset.access = caller.access;
  nav.hidden = false;
}

function signIn(message) {
  key.forget();
  nav.hidden = true;
  document.title = "betatron";
  const secret = el("input", {
    id: "key",
    type: "password",
    required: true,
    autocomplete: "current-password",
    pattern: "[ -~]+",
  });
  const keep = el("input", { type: "checkbox" });
  const submit = (event) => {
    event.preventDefault();
    key.set(secret.value.trim(), keep.checked);
    route();
  };
  const [root] = clear();
  root.append(
    el(
      "form.card.sign-in",
      { onsubmit: submit },
      el("div.brand", el("img", { src: "console/logo.svg", alt: "" }), "betatron"),
      el("p.subtitle", "What is the tune, and which magnets are wrong?"),
      message && problem(message),
      el(
        "div.field",
        el("label", { for: "key" }, "API key"),
        secret,
        el("p.help", "The server printed it when it started."),
      ),
      el("label.check", keep, "Stay signed in on this computer"),
      el("button.primary", "Sign in"),
    ),
  );
  secret.focus();
}

history.scrollRestoration = "manual";
document.getElementById("sign-out").onclick = () => (memories.clear(), signIn());
// Another tab may have forgotten the key already, so it is the page that tells if we are signed in.
addEventListener(
  "key-refused",
  () => main.querySelector(".sign-in") || signIn("the server doesn't accept that key."),
);
addEventListener("hashchange", route);
// A file dropped beside its field would otherwise replace the page, and the form with it.
for (const name of ["dragover", "drop"]) addEventListener(name, (event) => event.preventDefault());
route().then(() => setTimeout(loadPlotly, 1000));
