// The documentation page of `fieldshot serve`: a form for each operation in its OpenAPI schema.

import { createElement, createField, createSelect, findElement, setChildren } from "./dom.js";

const openApiSchema = await (await fetch("openapi.json")).json();
const requiresToken = Boolean(openApiSchema.components.securitySchemes);
const tokenInput = createElement("input", { type: "password", autocomplete: "off" });

/** Create the input for an OpenAPI parameter: a drop-down list for an enum or a boolean, and otherwise a text field. */
function createParameterInput({ name, schema, required }) {
  const valueSchema = schema.anyOf?.[0] ?? schema;
  const choices = valueSchema.enum ?? (valueSchema.type === "boolean" && ["true", "false"]);
  if (!choices) return createElement("input", { name, required });
  return Object.assign(createSelect([["", ""], ...choices.map((choice) => [choice, choice])], "", () => {}), { name });
}

/** Create the form that describes an OpenAPI operation, sends it, and shows the response. */
function createOperationForm(path, method, { description, parameters = [], requestBody, responses }) {
  const fileInput = createElement("input", { type: "file", multiple: true, required: true });
  const responseOutput = createElement("pre", { hidden: true });

  async function submitRequest(event) {
    event.preventDefault();
    const query = new URLSearchParams([...new FormData(event.target)].filter(([, value]) => value));
    const body = requestBody && new FormData();
    for (const file of fileInput.files) body.append("image", file);
    const headers = requiresToken ? { Authorization: `Bearer ${tokenInput.value}` } : {};
    Object.assign(responseOutput, { hidden: false, textContent: "Waiting…" });
    try {
      const response = await fetch(`.${path}?${query}`, { method, headers, body });
      responseOutput.textContent = `${response.status} ${JSON.stringify(await response.json(), null, 2)}`;
    } catch (error) {
      responseOutput.textContent = `No answer: ${error.message}`;
    }
  }

  const statusItems = Object.entries(responses).map(([status, response]) =>
    createElement("li", null, `${status}: ${response.description}`));
  return createElement("form", { onsubmit: submitRequest, ariaLabel: path },
    createElement("h2", null, `${method.toUpperCase()} ${path}`),
    createElement("p", null, description),
    requestBody && createField(requestBody.description, fileInput),
    parameters.map((parameter) => createField(`${parameter.name}: ${parameter.description}`, createParameterInput(parameter))),
    requestBody && createElement("details", null, createElement("summary", null, "Statuses"), createElement("ul", null, statusItems)),
    createElement("button.primary", null, "Send"),
    responseOutput);
}

setChildren(findElement("main"),
  requiresToken && createElement("div", null, createField("The token, which is sent as Authorization: Bearer TOKEN", tokenInput)),
  Object.entries(openApiSchema.paths).map(([path, operations]) =>
    Object.entries(operations).map(([method, operation]) => createOperationForm(path, method, operation))));
