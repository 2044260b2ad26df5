/* Runs a kind's example, after the examples that make its inputs. */

import { ended, get, kinds, path, submitJob } from "./api.js";
import { action, go, words } from "./widgets.js";

const TAG = "example";

export function exampleButton(kind, label = "Run the example") {
  async function run(button) {
    try {
      const job = await submitExample(kind, (step) => (button.textContent = `${step}…`));
      if (button.isConnected) go(path`jobs/${job.id}`);
    } finally {
      button.textContent = label;
    }
  }
  return kind.example.needs ? action(label, run, ".writes") : null;
}

async function submitExample(kind, say) {
  const params = { ...kind.example.params };
  for (const [folder, maker] of Object.entries(kind.example.needs)) {
    const id = await productOf((await kinds()).get(maker), say);
    const stored = (given) => (given.split("/")[0] === folder ? id + given.slice(folder.length) : given);
    for (const name of Object.keys(kind.inputs).filter((name) => name in params)) {
      params[name] = Array.isArray(params[name]) ? params[name].map(stored) : stored(params[name]);
    }
  }
  // A longer name than in the command's example, so that it can't hide a user's dataset of that name.
  const name = kind.name === "example" ? "example" : `Example: ${words(kind.name).toLowerCase()}`;
  return submitJob({ kind: kind.name, params, name, tags: [TAG] });
}

async function productOf(kind, say) {
  const state = ["queued", "running", "succeeded"];
  let [job] = (await get("jobs", { kind: kind.name, tag: TAG, state, limit: 1 })).items;
  job ??= await submitExample(kind, say);
  say("Making the inputs");
  job = await ended(job);
  if (job.state !== "succeeded") throw new Error(job.error ?? "the job that makes the inputs was cancelled");
  return job.id;
}
