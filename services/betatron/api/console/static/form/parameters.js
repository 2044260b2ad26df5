/* The fields for a kind's parameters, from its declaration. */

import { inputOf } from "../pages/job.js";
import { words } from "../widgets.js";
import { channelControl } from "./channel.js";
import { field, plain, valueControl } from "./fields.js";
import { choiceControl, filesControl, pairsView } from "./inputs.js";

// Each item of the `data`, taken in turn, goes with the `partner` at its place. Models may be `shared`.
const PAIRS = [
  { data: ["measurement"], partner: "model", shared: true },
  { data: ["before", "after"], partner: "model", shared: true },
  { data: ["recording"], partner: "truth" },
];

/**
 * The `fields`, the view of any `pairs`, the controls of what was `measured`, and `asParams(the fields' values)`.
 * `earlier` is a job to start from.
 */
export function parameterFields(kind, earlier) {
  const { required = [], $defs } = kind.params;
  // The API has a first file and more files. For the user they are one list.
  const { more_files: more, ...properties } = kind.params.properties;
  const pair = PAIRS.find(({ data, partner }) => data[0] in kind.inputs && partner in kind.inputs);
  // An earlier release's job lacks the newer parameters.
  const valueOf = (name) =>
    earlier && name in earlier.params ? earlier.params[name] : properties[name].default;

  function controlOf(param, schema) {
    const builtIn = kind.inputs[param];
    if (!builtIn) return valueControl(schema, $defs, valueOf(param), kind.example.params[param]);
    const joined = more && param === "file";
    const references = [valueOf(param) ?? [], (joined && earlier?.params.more_files) || []].flat();
    const given = references.map((reference) => inputOf(earlier, reference));
    const { type, maxItems = Infinity } = plain(joined ? more : schema, $defs);
    const input = {
      kind: kind.name,
      param,
      builtIn,
      room: type === "array" ? maxItems : undefined,
      startsOver: joined,
      ordered: pair && [...pair.data, pair.partner].includes(param),
    };
    return builtIn.includes(schema.default) ? choiceControl(input, given[0]) : filesControl(input, given);
  }

  const controls = Object.fromEntries(
    Object.entries(properties).map(([name, schema]) => [name, controlOf(name, schema)]),
  );
  const measured = kind.measured.flatMap((name) => controls[name] ?? []);
  const channel = Object.keys(controls).find((name) => /^channels?$/.test(name));
  if (measured.length && channel)
    controls[channel] = channelControl(controls[channel], measured[0], plain(properties[channel], $defs));
  const fields = Object.entries(controls).map(([name, control]) => ({
    ...field(name, words(name), properties[name].description, control, required.includes(name)),
    changed: JSON.stringify(valueOf(name)) !== JSON.stringify(properties[name].default),
  }));
  const asParams = (values) =>
    more ? { ...values, file: values.file[0], more_files: values.file.slice(1) } : values;
  return { fields, pairs: pair && pairsView(controls, pair), measured, asParams };
}
