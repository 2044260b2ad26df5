/*
 * Form fields from JSON schemas. A control is {element, read()}: `read` gives its value, or
 * undefined when it is empty, or throws what is wrong. The server checks everything else.
 */

import { el } from "../report/report.js";
import { select, sentence } from "../widgets.js";

export function field(name, label, help, control, required = false) {
  const id = `field-${name}`;
  const error = el("p.error", { id: `${id}-error`, role: "alert" });
  const element = el(
    control.wide ? "div.field.full" : "div.field",
    { "data-name": name, oninput: () => fail("") },
    el("label", { for: id }, label),
    control.element,
    error,
    help && el("p.help", help.replaceAll("`", "")),
  );
  const input = element.querySelector("input:not([hidden]), select, textarea");
  input.id = id;
  input.setAttribute("aria-describedby", error.id);

  function fail(message) {
    error.textContent = sentence(message);
    element.classList.toggle("invalid", Boolean(message));
  }
  async function read() {
    fail("");
    try {
      const value = await control.read();
      if (required && value === undefined) fail("this is needed.");
      return value;
    } catch (problem) {
      fail(problem.message);
    }
  }
  return {
    name,
    element,
    required,
    wide: Boolean(control.wide),
    read,
    fail,
    invalid: () => error.textContent !== "",
  };
}

/** A schema with its reference followed, and without its "or null". */
export function plain(schema, definitions) {
  const options = schema.anyOf?.filter((option) => option.type !== "null");
  if (options?.length === 1) return plain(options[0], definitions);
  if (options?.every((option) => option.type === "string")) return { type: "string" };
  return schema.$ref ? definitions[schema.$ref.split("/").at(-1)] : schema;
}

export function valueControl(declared, definitions, value, example) {
  const schema = plain(declared, definitions);
  const nullable = declared.anyOf?.some((option) => option.type === "null");
  const control = controlFor(schema, definitions, value, example, nullable);
  // Emptying a field that may be empty means "none", not "the default".
  return nullable ? { ...control, read: () => control.read() ?? null } : control;
}

function controlFor(schema, definitions, value, example, nullable) {
  const choices = choicesOf(schema) ?? (schema.type === "boolean" && [true, false]);
  if (choices) return selectControl(nullable || value == null ? [undefined, ...choices] : choices, value);
  const placeholder = example === undefined ? null : `e.g. ${[example].flat().join(", ")}`;
  if (schema.type === "string") return textControl({ value, placeholder });
  if (isNumber(schema)) return textControl({ value, placeholder, inputmode: "decimal" }, toNumber);
  if (schema.prefixItems) return tupleControl(schema.prefixItems, definitions, value, example);
  const item = schema.items && plain(schema.items, definitions);
  if (item && choicesOf(item)) return checksControl(choicesOf(item), value);
  if (item && (item.type === "string" || isNumber(item))) {
    const parts = (text) =>
      text
        .split(isNumber(item) ? /[\s,;]+/ : ",")
        .map((part) => part.trim())
        .filter(Boolean);
    const control = textControl({ value: value?.join(", "), placeholder }, (text) =>
      parts(text).map(isNumber(item) ? toNumber : String),
    );
    return { ...control, read: () => control.read() ?? (value?.length && !nullable ? [] : undefined) };
  }
  const area = el(
    "textarea",
    { rows: 3, spellcheck: "false", placeholder: "JSON" },
    value == null ? "" : JSON.stringify(value),
  );
  return { element: area, read: () => (area.value.trim() ? JSON.parse(area.value) : undefined) };
}

const isNumber = (schema) => schema.type === "number" || schema.type === "integer";
const choicesOf = (schema) => schema.enum ?? ("const" in schema ? [schema.const] : undefined);

export function toNumber(text) {
  if (/^\d{16,}$/.test(text)) return text; // As a number it could lose digits.
  // "0,28" has a decimal comma, but "1,000" could be a thousand or one.
  const number = Number(/^-?[1-9]\d{0,2},\d{3}$/.test(text) ? NaN : text.replace(",", ".").replace("−", "-"));
  if (!Number.isFinite(number)) throw new Error(`“${text}” isn't a number. Write it like 1000 or 0.28.`);
  return number;
}

export function textControl(attributes, parse = String) {
  const input = el("input", { autocomplete: "off", spellcheck: "false", ...attributes });
  return { element: input, read: () => (input.value.trim() ? parse(input.value.trim()) : undefined) };
}

function selectControl(choices, value) {
  const label = (choice) =>
    choice === undefined ? "–" : choice === true ? "yes" : choice === false ? "no" : String(choice);
  const element = select(
    {},
    choices.map((choice, index) => [index, label(choice)]),
    choices.indexOf(value),
  );
  return { element, read: () => choices[element.value] };
}

function checksControl(choices, value) {
  const boxes = choices.map((choice) => el("input", { type: "checkbox", checked: value?.includes(choice) }));
  const element = el(
    "div.checks",
    boxes.map((box, index) => el("label.check", box, String(choices[index]))),
  );
  const ticked = () => choices.filter((_, index) => boxes[index].checked);
  return { element, read: () => (ticked().length || value ? ticked() : undefined) };
}

function tupleControl(items, definitions, value, example) {
  const parts = items.map((item, index) => valueControl(item, definitions, value?.[index], example?.[index]));
  parts.slice(1).forEach((part, index) => (part.element.ariaLabel = `value ${index + 2}`));
  function read() {
    const values = parts.map((part) => part.read());
    if (values.every((one) => one === undefined)) return undefined;
    if (values.includes(undefined)) throw new Error(`fill in all ${values.length} values, or none.`);
    return values;
  }
  return {
    element: el(
      "div.tuple",
      parts.map((part) => part.element),
    ),
    read,
  };
}
