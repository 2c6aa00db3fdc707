// Small components that several screens use.

import { getProjectUrl } from "../model/client.js";
import { openDialog, setState, state } from "../model/store.js";
import { html, useState } from "./html.js";

/** A label with the text `title` that wraps a form control. */
export const Field = ({ title, children }) => html`<label class="field"><span>${title}</span>${children}</label>`;

/** A drop-down list of `options`, each a value and its text. `onSelect` gets the chosen value. */
export const Select = ({ options, value, onSelect, ...attributes }) => html`
  <select ...${attributes} value=${value} onChange=${(event) => onSelect(event.target.value)}>
    ${options.map(([optionValue, text]) => html`<option key=${optionValue} value=${optionValue}>${text}</option>`)}
  </select>`;

/** A labelled range input. `onValue` gets each new number. */
export const Slider = ({ title, onValue, ...attributes }) => html`
  <label class="slider">${title}
    <input type="range" ...${attributes} onInput=${(event) => onValue(Number(event.target.value))} />
  </label>`;

/** A button that saves a decision, so that the second click of a double click is ignored. */
export const DecisionButton = ({ onClick, shortcut, children, ...attributes }) => html`
  <button type="button" data-decision ...${attributes} onClick=${() => onClick()}>
    ${children}${shortcut && html` <kbd>${shortcut}</kbd>`}
  </button>`;

/** The centered message of a screen that has no content. */
export const Notice = ({ title, children }) => html`<div class="notice"><h2>${title}</h2>${children}</div>`;

/** The notice for a screen without content that is due to the server's state, or else `children`. */
export function PendingNotice({ isLoaded, children }) {
  const { ingest_total: ingestTotal, is_loading: isLoading, file_count: fileCount } = state.server;
  if (state.connection !== "online") {
    return html`<${Notice} title="The server is away">More photos will appear when fieldshot is running on this project again.<//>`;
  }
  if (ingestTotal || isLoading) return html`<${Notice} title="Looking at your photos…">They appear here as they are classified.<//>`;
  if (!fileCount) return html`<${Notice} title="This project has no photos yet">Choose “Add cards” above.<//>`;
  return isLoaded ? children : html`<${Notice} title="Loading…" />`;
}

/** The project's image at `url`. If it cannot be loaded, the server's reason goes into `state.missingPhoto`. */
export function Photo({ url, alt = "", ...attributes }) {
  const [failedAttempt, setFailedAttempt] = useState(null);
  const src = getProjectUrl(url);
  const attempt = `${state.imageAttempt} ${src}`;
  async function handleError() {
    setFailedAttempt(attempt);
    const response = await fetch(src).catch(() => null);
    const detail = response?.status === 404 ? (await response.json()).detail : "";
    if (detail.startsWith("cannot find")) setState({ missingPhoto: detail });
  }
  if (failedAttempt === attempt) return html`<span class="missing" title=${alt}>No image</span>`;
  // With the key, a new element replaces the old one, which would show the previous photo until the next has loaded.
  return html`<img key=${src} loading="lazy" ...${attributes} src=${src} alt=${alt} draggable=${false} onError=${handleError} />`;
}

/** A brightened thumbnail of `row`: its whole frame if `isWhole`, and otherwise its crop. */
export function Thumbnail({ row, isWhole }) {
  if (row.status === "error") return html`<span class="missing">${row.error}</span>`;
  const url = isWhole ? `${row.image_url}&max_side=480&brighten=true` : row.crop_url;
  return html`<${Photo} class=${isWhole ? "whole" : ""} url=${url} alt=${row.path} />`;
}

/** A button in a tile's corner that shows `rows` in their whole frames, starting at `row`. */
export const PreviewButton = ({ rows, row }) => html`
  <button type="button" class="preview-button" tabindex="-1" aria-label="Show the whole frame" title="Show the whole frame"
    onClick=${() => openDialog({ kind: "preview", rows, index: rows.indexOf(row) })}>
    <svg viewBox="0 0 16 16" aria-hidden="true"><path d="M2 6V2h4M10 2h4v4M14 10v4h-4M6 14H2v-4" /></svg>
  </button>`;

/** Move the focus among the elements that match `cellSelector` for an arrow key, and return whether it was one. */
export function moveGridFocus(event, cellSelector) {
  const [axis, direction] = { ArrowLeft: ["x", -1], ArrowRight: ["x", 1], ArrowUp: ["y", -1], ArrowDown: ["y", 1] }[event.key] ?? [];
  if (!axis) return false;
  const cells = [...document.querySelectorAll(cellSelector)];
  const index = cells.indexOf(document.activeElement);
  let target = cells[index < 0 ? 0 : index + direction];
  if (axis === "y" && index >= 0) {
    const origin = cells[index].getBoundingClientRect();
    const getOffset = (cell, name) => cell.getBoundingClientRect()[name] - origin[name];
    const getDistance = (cell) => 100 * Math.abs(getOffset(cell, "y")) + Math.abs(getOffset(cell, "x"));
    [target] = cells.filter((cell) => direction * getOffset(cell, "y") > 1).sort((first, second) => getDistance(first) - getDistance(second));
  }
  target?.focus();
  return true;
}
