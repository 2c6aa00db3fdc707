// The Deliver screen: the survey forms, the downloads, and activity charts.

import { Field, Notice, Select } from "../components/controls.js";
import { countPlaceholderFiles } from "../components/header.js";
import { html } from "../components/html.js";
import { downloadResults, updateSettings } from "../model/deliver.js";
import { formatCount, formatNumber, formatSentence } from "../model/format.js";
import { UNKNOWN_LABEL } from "../model/names.js";
import { state } from "../model/store.js";
import { SurveyForms } from "./survey-forms.js";

// The name, the title and the description of each format, and the key of the form problems that block it.
const DOWNLOAD_FORMATS = [
  ["events", "Events", "One row for each visit, as camtrapR reads it"],
  ["csv", "Rows", "One row for each photo, for a spreadsheet"],
  ["counts", "Counts", "The number of each species in each photo"],
  ["history", "Detection history", "Station by occasion", "effort"],
  ["effort", "Effort", "Camera days in each occasion", "effort"],
  ["camtrap-dp", "Camtrap DP", "A package for an archive", "package"],
  ["megadetector", "MegaDetector", "For Timelapse"],
  ["xmp", "XMP sidecars", "Photo keywords"],
  ["jsonl", "JSON lines", "For programs"],
  ["table", "Text table", "For reading"],
];
const POSITION_OPTIONS = [["0.1", "Round to 11 km"], ["0.01", "Round to 1 km"], ["exact", "Exact"]];
// The plot area of an hourly chart, in the units of its view box.
const PLOT = { left: 44, top: 8, width: 240, height: 90 };

function MissingItems() {
  const { problems } = state.deliver;
  const unknownCount = countPlaceholderFiles(UNKNOWN_LABEL);
  const packageProblems = problems.package.filter((problem) => !problems.effort.includes(problem));
  const items = [
    ...problems.effort.map((problem) => `For the detection history, the effort and Camtrap DP: ${formatSentence(problem)}`),
    ...packageProblems.map((problem) => `For Camtrap DP: ${formatSentence(problem)}`),
    ...(unknownCount ? [html`<a href="#browse/unknown">${formatCount(unknownCount, "photo")} of an unnamed animal</a> will be in no event.`] : []),
  ];
  return html`
    <section class="card missing-items">
      <h2>${items.length ? "Still missing" : "Nothing is missing"}</h2>
      <ul>${items.map((item) => html`<li>${item}</li>`)}</ul>
    </section>`;
}

function Downloads() {
  const { settings, problems, downloadStatus } = state.deliver;
  const renderNumber = (title, name, min) => html`
    <${Field} title=${title}>
      <input type="number" min=${min} value=${settings[name]} onInput=${(event) => updateSettings({ [name]: event.target.value })} />
    <//>`;
  return html`
    <div class="row filters">
      ${renderNumber("Event gap (minutes)", "interval", 0)}
      ${renderNumber("Occasion (days)", "occasion", 1)}
      <${Field} title="Positions in a package">
        <${Select} options=${POSITION_OPTIONS} value=${settings.positions} onSelect=${(positions) => updateSettings({ positions })} />
      <//>
    </div>
    <div class="downloads">${DOWNLOAD_FORMATS.map(([format, title, description, problemKind]) => html`
      <button data-decision onClick=${() => downloadResults(format)}>
        <span class="row"><strong class="grow">${title}</strong>${problems[problemKind]?.length > 0 && html`<small class="error">needs the forms</small>`}</span>
        <small>${description}</small>
      </button>`)}
    </div>
    <p class=${downloadStatus.isError ? "download-status error" : "download-status"} role="status">${downloadStatus.text}</p>`;
}

function HourlyChart({ name, counts }) {
  const { left, top, width, height } = PLOT;
  // An even maximum keeps the middle tick whole.
  const maxCount = 2 * Math.ceil(Math.max(...counts) / 2);
  const getX = (hour) => left + (width * hour) / 24;
  const getY = (count) => top + height * (1 - count / maxCount);
  return html`
    <figure class="card">
      <figcaption><strong class="name" title=${name}>${name}</strong><small>${formatCount(counts.reduce((sum, count) => sum + count), "event")}</small></figcaption>
      <svg class="chart" viewBox="0 0 296 132" role="img" aria-label=${`Events of ${name} in each hour of the day: ${counts.join(", ")}`}>
        ${[0, maxCount / 2, maxCount].map((count) => html`
          <line x1=${left} x2=${left + width} y1=${getY(count)} y2=${getY(count)} />
          <text x=${left - 5} y=${getY(count) + 3} text-anchor="end">${formatNumber(count)}</text>`)}
        ${counts.map((count, hour) => html`
          <rect x=${getX(hour) + 1} y=${getY(count)} width=${width / 24 - 2} height=${getY(0) - getY(count)}>
            <title>${hour}:00, ${formatCount(count, "event")}</title>
          </rect>`)}
        ${[0, 6, 12, 18, 24].map((hour) => html`<text x=${getX(hour)} y=${getY(0) + 13} text-anchor="middle">${hour}</text>`)}
        <text x=${getX(12)} y=${getY(0) + 28} text-anchor="middle">hour of the day</text>
        <text transform=${`translate(9 ${top + height / 2}) rotate(-90)`} text-anchor="middle">events</text>
      </svg>
    </figure>`;
}

function Activity({ hourly_counts: hourlyCounts, station_counts: stationCounts, untimed_count: untimedCount }) {
  const untimedNote = untimedCount > 0 && html`<p>${formatCount(untimedCount, "named photo")} without a time, and so in no event.</p>`;
  if (!hourlyCounts.length) return html`${untimedNote}<${Notice} title="No events yet">They appear once photos with a time have a species.<//>`;
  const speciesNames = hourlyCounts.map(([name]) => name);
  return html`
    ${untimedNote}
    <div class="charts">${hourlyCounts.map(([name, counts]) => html`<${HourlyChart} key=${name} name=${name} counts=${counts} />`)}</div>
    <section class="card">
      <h2>Events by station</h2>
      <div class="scroll" tabindex="0" role="group" aria-label="Events by station"><table class="station-counts">
        <thead><tr>${["station", ...speciesNames].map((name) => html`<th>${name}</th>`)}</tr></thead>
        <tbody>${stationCounts.map(([station, counts]) => html`
          <tr><th scope="row">${station}</th>${speciesNames.map((name) => html`<td>${formatNumber(new Map(counts).get(name) ?? 0)}</td>`)}</tr>`)}
        </tbody>
      </table></div>
    </section>`;
}

export function DeliverScreen() {
  const { forms, activity } = state.deliver;
  if (!forms) return html`<${Notice} title=${state.connection === "online" ? "Loading…" : "The server is away"} />`;
  return html`
    <div class="deliver">
      <div class="deliver-main">
        <h1>What only you know</h1>
        <p>These forms are saved as you go, in a directory beside the project. The events and the rows need none of them.</p>
        <${SurveyForms} />
        <h1>Activity</h1>
        ${activity && html`<${Activity} ...${activity} />`}
      </div>
      <div class="deliver-side"><h1>Downloads</h1><${Downloads} /><${MissingItems} /></div>
    </div>`;
}
