// The form for a server's elicitation, whose schema is an object of primitive properties.

import { h } from "./dom.js";
import { createBooleanField, createNumberField, createTextField } from "./fields.js";
import { joinJsonObject } from "./syntax.js";

/** @import { Field } from "./fields.js" */

/**
 * A server wrote the schema, so any key may have any type.
 * @typedef {Record<string, any>} Schema
 */

/**
 * @param {Schema} schema
 * @returns {Field}
 */
export function createSchemaForm(schema) {
  const requiredNames = [schema.required].flat();
  const fields = Object.entries(schema.properties ?? {}).map(([name, property]) => {
    const label = String(property?.title ?? name);
    const isRequired = requiredNames.includes(name);
    const field = createPropertyField(label, Object(property));
    const description = property?.description && h("small", { class: "muted" }, String(property.description));
    const row = [h("dt", {}, label, isRequired && " *"), h("dd", {}, field.element, description)];
    return { name, label, isRequired, row, ...field };
  });
  const readJson = () => {
    /** @param {Field} field */
    const isBlank = ({ element }) => "value" in element && !String(element.value).trim();
    const missing = fields.find((field) => field.isRequired && isBlank(field));
    if (missing) throw new Error(`${missing.label} is required.`);
    const filledFields = fields.filter((field) => !isBlank(field));
    return joinJsonObject(filledFields.map((field) => [field.name, field.readJson()]));
  };
  const rows = fields.map((field) => field.row);
  return { element: h("dl", { class: "arguments" }, rows), readJson };
}

/**
 * @param {string} label
 * @param {Schema} property
 * @returns {Field}
 */
function createPropertyField(label, property) {
  const choices = listChoices(property.type === "array" ? Object(property.items) : property);
  if (property.type === "array") return createCheckboxGroup(label, choices, [property.default].flat());
  if (choices.length) return createSelectField(label, choices, property.default);
  if (property.type === "boolean") return createBooleanField(label, property.default === true);
  const createInput = ["number", "integer"].includes(property.type) ? createNumberField : createTextField;
  const field = createInput(label, String(property.default ?? ""));
  if (property.format) field.element.setAttribute("placeholder", String(property.format));
  return field;
}

/**
 * @param {Schema} schema
 * @returns {{value: unknown, title: string}[]}
 */
function listChoices(schema) {
  if (Array.isArray(schema.enum))
    return schema.enum.map((value, index) => ({ value, title: String(schema.enumNames?.[index] ?? value) }));
  const options = [schema.oneOf ?? schema.anyOf ?? []].flat().filter((option) => option?.const !== undefined);
  return options.map((option) => ({ value: option.const, title: String(option.title ?? option.const) }));
}

/**
 * @param {string} label
 * @param {ReturnType<typeof listChoices>} choices
 * @param {unknown} defaultValue
 * @returns {Field}
 */
function createSelectField(label, choices, defaultValue) {
  const options = choices.map(({ value, title }) =>
    h("option", { value: JSON.stringify(value), selected: value === defaultValue }, title),
  );
  const select = h("select", { "aria-label": label }, h("option"), options);
  return { element: select, readJson: () => select.value };
}

/**
 * @param {string} label
 * @param {ReturnType<typeof listChoices>} choices
 * @param {unknown[]} defaultValues
 * @returns {Field}
 */
function createCheckboxGroup(label, choices, defaultValues) {
  const inputs = choices.map(({ value }) =>
    h("input", { type: "checkbox", checked: defaultValues.includes(value) }),
  );
  const labels = choices.map(({ title }, index) => h("label", { class: "toggle" }, inputs[index], title));
  return {
    element: h("div", { class: "buttons", role: "group", "aria-label": label }, labels),
    readJson: () =>
      JSON.stringify(choices.filter((_, index) => inputs[index]?.checked).map(({ value }) => value)),
  };
}
