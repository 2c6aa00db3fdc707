// The state of the Deliver screen: the survey forms, the activity charts and the downloads.

import { fetchJson, getDataVersion, registerLoader, sendRequest } from "./client.js";
import { formatSentence } from "./format.js";
import { enqueueCommand, isUpdating } from "./outbox.js";
import { setState, state, updateSlice, waitUntil } from "./store.js";

const OBJECT_URL_LIFETIME_MS = 60_000;
const MAX_DEGREES = { latitude: 90, longitude: 180 };
const MIN_YEAR = 1900;

setState({
  deliver: {
    forms: null, // the rows of each form, by file name
    problems: { effort: [], package: [] },
    drafts: {}, // the text of the cells that are being typed or are invalid, by `getCellKey`
    editCount: 0,
    activity: null,
    settings: { interval: 30, occasion: 7, positions: "0.1", hasTimes: false },
    downloadStatus: { text: "", isError: false },
  },
});

const updateDeliver = (changes) => updateSlice("deliver", changes);

export const updateSettings = (changes) => updateDeliver({ settings: { ...state.deliver.settings, ...changes } });

/** Return the key of a cell, which is given as [form name, row index, column]. */
export const getCellKey = (cell) => JSON.stringify(cell);

/** Return whether any cell has text that has not been queued for saving. */
export const hasFormDrafts = () => Object.keys(state.deliver.drafts).length > 0;

/** Return why `text` cannot be a value of `column`, or "" if it can. */
export function validateCell(column, text) {
  const maxDegrees = MAX_DEGREES[column];
  const number = text.trim().replace("−", "-").replace(",", ".");
  if (maxDegrees && number && !(/^[+-]?\d+(\.\d*)?$/.test(number) && Math.abs(number) <= maxDegrees)) {
    return `Use decimal degrees from -${maxDegrees} to ${maxDegrees}.`;
  }
  // A date input reports each prefix of a year as it is typed, such as 0020.
  const isEarly = ["start", "end"].includes(column) && /^\d{4}-/.test(text) && text.slice(0, 4) < MIN_YEAR;
  return isEarly ? "Give the year in full." : "";
}

export const setCellDraft = (cell, text) => updateDeliver({ drafts: { ...state.deliver.drafts, [getCellKey(cell)]: text } });

function saveForm(name, rows, description) {
  const { forms, editCount } = state.deliver;
  enqueueCommand({ kind: "form", path: `forms/${name}`, body: { rows, previous_rows: forms[name] }, entry: { description } });
  updateDeliver({ forms: { ...forms, [name]: rows }, editCount: editCount + 1 });
}

/** Queue the draft of `cell` for saving, if it has a valid one. */
export function commitCell(cell) {
  const [name, index, column] = cell;
  const { [getCellKey(cell)]: text, ...drafts } = state.deliver.drafts;
  if (text === undefined || validateCell(column, text)) return;
  updateDeliver({ drafts });
  const rows = state.deliver.forms[name];
  if (text.trim() === rows[index][column]) return;
  saveForm(name, rows.with(index, { ...rows[index], [column]: text.trim() }), `the value “${text.trim()}”`);
}

/** Edit the deployments' rows as `Array.prototype.splice` does. */
export function spliceDeployments(index, deleteCount, ...newRows) {
  const name = "deployments.csv";
  const drafts = Object.entries(state.deliver.drafts).flatMap(([key, text]) => {
    const [formName, rowIndex, column] = JSON.parse(key);
    if (formName !== name || rowIndex < index) return [[key, text]];
    return rowIndex < index + deleteCount ? [] : [[getCellKey([name, rowIndex - deleteCount + newRows.length, column]), text]];
  });
  updateDeliver({ drafts: Object.fromEntries(drafts) });
  saveForm(name, state.deliver.forms[name].toSpliced(index, deleteCount, ...newRows), "a row of the deployments");
}

/** Throw unless everything that the page displays has been saved. */
async function ensureSaved() {
  const { invalidationCount } = state;
  for (const key of Object.keys(state.deliver.drafts)) commitCell(JSON.parse(key));
  if (hasFormDrafts()) throw new Error("Correct the marked fields first.");
  await waitUntil(() => !state.outbox.length || state.connection !== "online");
  if (state.outbox.length) throw new Error("Your latest changes cannot be saved until fieldshot is running again.");
  if (invalidationCount !== state.invalidationCount) throw new Error("Your last change was not saved. Look at the forms again.");
}

/** Download the results in `format`, and report the outcome in `downloadStatus`. */
export async function downloadResults(format) {
  const showStatus = (text, isError = false) => updateDeliver({ downloadStatus: { text, isError } });
  const { interval, occasion, positions } = state.deliver.settings;
  const positionParameters = positions === "exact" ? { gps: true } : { coarsen: positions };
  showStatus("Preparing the file…");
  try {
    await ensureSaved();
    const problemKind = { history: "effort", effort: "effort", "camtrap-dp": "package" }[format];
    const problems = problemKind ? (await fetchJson("forms")).problems[problemKind] : [];
    if (problems.length) throw new Error(problems.map(formatSentence).join(" "));
    const response = await sendRequest(`results/${format}`, { interval, occasion, ...(format === "camtrap-dp" && positionParameters) });
    const [fileName, warnings] = ["X-Name", "X-Warnings"].map((header) => JSON.parse(response.headers.get(header)));
    const href = URL.createObjectURL(await response.blob());
    Object.assign(document.createElement("a"), { href, download: fileName }).click();
    setTimeout(() => URL.revokeObjectURL(href), OBJECT_URL_LIFETIME_MS);
    showStatus([`Downloaded ${fileName}.`, ...warnings.map((warning) => `Note: ${warning}.`)].join(" "));
  } catch (error) {
    showStatus(`Not downloaded. ${error.message}`, true);
  }
}

async function loadForms() {
  const { editCount } = state.deliver;
  const { rows, problems } = await fetchJson("forms");
  if (editCount !== state.deliver.editCount) return false;
  // A draft refers to its row by index, so the rows stay as they are while there is one.
  updateDeliver(hasFormDrafts() ? { problems } : { forms: rows, problems });
}

registerLoader("deliver", () => {
  const { forms_signature: signature, species, stations, is_up_to_date: isUpToDate } = state.server;
  const names = [species.map(({ name }) => name), stations, isUpToDate];
  return !state.outbox.length && [signature, names, state.deliver.editCount, state.invalidationCount, hasFormDrafts()];
}, loadForms);

registerLoader("deliver", () => {
  const { activity, settings } = state.deliver;
  return [settings.interval, state.invalidationCount, activity && isUpdating() ? activity.dataVersion : getDataVersion()];
}, async () => {
  const dataVersion = getDataVersion();
  updateDeliver({ activity: { ...await fetchJson("activity", { interval: state.deliver.settings.interval }), dataVersion } });
});
