// The survey forms of the Deliver screen. Each cell is saved when it loses the focus.

import { Select } from "../components/controls.js";
import { html, useId } from "../components/html.js";
import { commitCell, getCellKey, setCellDraft, spliceDeployments, updateSettings, validateCell } from "../model/deliver.js";
import { state } from "../model/store.js";

const DEPLOYMENT_PLACEHOLDERS = {
  start: "yyyy-mm-dd hh:mm", end: "yyyy-mm-dd hh:mm", latitude: "e.g. -33.86", longitude: "e.g. 151.21", time_zone: "e.g. UTC+1",
};
const SURVEY_PLACEHOLDERS = { media_license: "e.g. CC-BY-4.0" };
const TIME_ZONES = Intl.supportedValuesOf("timeZone");

const formatColumnName = (column) => column.replaceAll("_", " ");
const isIsoDate = (text) => /^\d{4}-\d\d-\d\d$/.test(text);

/** The input of `cell`, which is [form name, row index, column], with its error below it. */
function Cell({ cell, label, warning, ...attributes }) {
  const [name, index, column] = cell;
  const errorId = useId();
  const row = state.deliver.forms[name][index];
  const text = state.deliver.drafts[getCellKey(cell)] ?? row[column] ?? "";
  const error = validateCell(column, text) || warning;
  const saveValue = (value) => { setCellDraft(cell, value); commitCell(cell); };
  if (row.choices) {
    const choices = new Set(["", ...row.choices.split(" or "), text]);
    return html`<${Select} aria-label=${label} options=${[...choices].map((choice) => [choice, choice])} value=${text} onSelect=${saveValue} />`;
  }
  return html`
    <input ...${attributes} aria-label=${label} aria-invalid=${Boolean(error)} aria-describedby=${errorId} value=${text}
      onInput=${(event) => setCellDraft(cell, event.target.value)} onChange=${() => commitCell(cell)} onBlur=${() => commitCell(cell)} />
    <small class="error" id=${errorId}>${error}</small>`;
}

function getDeploymentWarning(row, column) {
  if (column === "end" && isIsoDate(row.start) && isIsoDate(row.end) && row.end < row.start) return "It ends before it starts.";
  const isValidZone = !row.time_zone || TIME_ZONES.includes(row.time_zone) || /^(UTC|GMT)? ?([+-]\d\d?(:?\d\d)?)?$|\w\/\w/i.test(row.time_zone);
  return column === "time_zone" && !isValidZone ? "Use UTC+1 or Europe/Paris." : "";
}

function DeploymentRow({ rows, index }) {
  const row = rows[index];
  const stationIndices = [...rows.keys()].filter((other) => rows[other].station === row.station);
  const periodName = stationIndices.length > 1 ? `${row.station}, period ${stationIndices.indexOf(index) + 1}` : row.station;
  function renderCell([column, placeholder]) {
    // A stored value with a time, or in another format, does not fit a date picker.
    const hasPicker = ["start", "end"].includes(column) && !state.deliver.settings.hasTimes && (!row[column] || isIsoDate(row[column]));
    return html`
      <td><${Cell} cell=${["deployments.csv", index, column]} label=${`${formatColumnName(column)} of ${periodName}`}
        type=${hasPicker ? "date" : "text"} placeholder=${placeholder} list=${column === "time_zone" ? "time-zones" : undefined}
        warning=${getDeploymentWarning(row, column)} /></td>`;
  }
  return html`
    <tr>
      <th scope="row">
        ${row.station || "(no station)"} ${row.camera}
        <small>${row.first_photo && `photos ${row.first_photo.slice(0, 10)} to ${row.last_photo.slice(0, 10)}`}</small>
      </th>
      ${Object.entries(DEPLOYMENT_PLACEHOLDERS).map(renderCell)}
      <td class="row-actions">
        <button data-decision onClick=${() => spliceDeployments(index + 1, 0, { ...row, start: "", end: "" })}>Add a period</button>
        ${(!row.first_photo || stationIndices.length > 1) && html`<button data-decision onClick=${() => spliceDeployments(index, 1)}>Remove</button>`}
      </td>
    </tr>`;
}

function DeploymentsForm({ rows }) {
  const { hasTimes } = state.deliver.settings;
  function addStation(event) {
    event.preventDefault();
    const blankCells = Object.fromEntries(Object.keys(DEPLOYMENT_PLACEHOLDERS).map((column) => [column, ""]));
    spliceDeployments(rows.length, 0, { station: event.target.elements.station.value.trim(), ...blankCells });
    event.target.reset();
  }
  return html`
    <section class="card deployments">
      <h2>Deployments</h2>
      <div class="scroll"><table>
        <thead><tr>
          <th>station</th>${Object.keys(DEPLOYMENT_PLACEHOLDERS).map((column) => html`<th>${formatColumnName(column)}</th>`)}<td />
        </tr></thead>
        <tbody>${rows.map((_, index) => html`<${DeploymentRow} rows=${rows} index=${index} />`)}</tbody>
      </table></div>
      <datalist id="time-zones">${TIME_ZONES.map((zone) => html`<option value=${zone} />`)}</datalist>
      <form class="row" onSubmit=${addStation}>
        <input name="station" required pattern=".*\\S.*" placeholder="A station with no photos" aria-label="A station with no photos" />
        <button>Add</button>
        <span class="grow" />
        <label><input type="checkbox" checked=${hasTimes} onChange=${() => updateSettings({ hasTimes: !hasTimes })} /> Type dates with times</label>
      </form>
    </section>`;
}

/** A form with one value for each key. */
function KeyValueForm({ title, name, keyColumn, valueColumn, formatKey, placeholders = {} }) {
  return html`
    <section class="card">
      <h2>${title}</h2>
      <div class="scroll"><table class="key-values"><tbody>${state.deliver.forms[name].map((row, index) => html`
        <tr>
          <th scope="row">${formatKey(row[keyColumn])}</th>
          <td><${Cell} cell=${[name, index, valueColumn]} placeholder=${new Map(Object.entries(placeholders)).get(row[keyColumn])}
            label=${`${formatColumnName(valueColumn)} of ${formatKey(row[keyColumn])}`} /></td>
        </tr>`)}
      </tbody></table></div>
    </section>`;
}

export const SurveyForms = () => html`
  <${DeploymentsForm} rows=${state.deliver.forms["deployments.csv"]} />
  <div class="two-columns">
    <${KeyValueForm} title="Scientific names" name="species.csv" keyColumn="label" valueColumn="scientific_name" formatKey=${String} />
    <${KeyValueForm} title="The survey" name="survey.csv" keyColumn="field" valueColumn="value" formatKey=${formatColumnName}
      placeholders=${SURVEY_PLACEHOLDERS} />
  </div>`;
