// The header with the navigation and the project's status, and the banners that report problems.

import { hasFormDrafts } from "../model/deliver.js";
import { formatCount, formatNumber } from "../model/format.js";
import { UNREADABLE_LABEL } from "../model/names.js";
import { getHistory, isUpdating, stepHistory } from "../model/outbox.js";
import { openDialog, setState, state } from "../model/store.js";
import { DecisionButton } from "./controls.js";
import { html } from "./html.js";

/** The screens of a project, in the order of their shortcuts. */
export const SCREEN_TITLES = { groups: "Groups", check: "Check", browse: "Browse", deliver: "Deliver" };

/** Return the number of files whose outcome is the placeholder `label`. */
export const countPlaceholderFiles = (label) => state.server.placeholders.find(({ name }) => name === label).file_count;

function getStatusText() {
  const { server, outbox, connection } = state;
  if (connection !== "online") return outbox.length ? "Not saved yet" : "Disconnected";
  if (outbox.length) return "Saving…";
  if (hasFormDrafts()) return "A field is not saved yet";
  if (server.error) return "";
  if (server.is_loading) return "Loading the model…";
  if (server.ingest_total) return `Classifying ${formatNumber(server.ingested_count)} of ${formatCount(server.ingest_total, "photo")}`;
  return isUpdating() ? "Learning…" : "All saved";
}

function ReviewSummary() {
  const { error_estimate: estimate, verified_count: verifiedCount, file_count: fileCount, species } = state.server;
  if (!fileCount) return null;
  const countText = `${formatNumber(verifiedCount)} of ${formatCount(fileCount, "photo")} checked`;
  if (verifiedCount === fileCount || !species.length) return countText;
  if (!estimate) return html`${countText} · <a href="#check/random" title="Check a few bursts at random">How many are wrong?</a>`;
  const interval = `${formatNumber(estimate.lower_bound)} to ${formatNumber(estimate.upper_bound)}`;
  return html`${countText} · <a href="#check/random" title=${`A 95% interval from ${estimate.check_count} spot checks`}>
    about ${formatNumber(estimate.error_count)} wrong (${interval})${estimate.is_stale && ", at the last spot check"}</a>`;
}

function HistoryButton({ kind, title }) {
  const [entry] = getHistory()[kind];
  return html`<${DecisionButton} disabled=${!entry} title=${entry && `${title}: ${entry.description}`}
    onClick=${() => stepHistory(kind)}>${title}<//>`;
}

export function Header() {
  const { project, server, route } = state;
  return html`
    <header>
      <a class="row home-link" href="#start" title="All projects">
        <img src="icon.svg" alt="" width="24" height="24" />${project ? "Projects" : "fieldshot"}
      </a>
      ${project && html`<strong id="name" title=${project.path}>${project.name}</strong>`}
      ${server && html`
        <nav aria-label="Screens">${Object.entries(SCREEN_TITLES).map(([screen, title], index) => html`
          <a href=${`#${screen}`} title=${`Alt+${index + 1}`} aria-current=${screen === route.screen ? "page" : undefined}>${title}</a>`)}
        </nav>
        <div class="status-lines"><span id="summary"><${ReviewSummary} /></span><span id="status" role="status">${getStatusText()}</span></div>
        <${HistoryButton} kind="undo" title="Undo" />
        <${HistoryButton} kind="redo" title="Redo" />
        <button onClick=${() => openDialog({ kind: "cards" })}>Add cards</button>
        <button onClick=${() => openDialog({ kind: "help" })}>Keys <kbd>?</kbd></button>
        ${server.ingest_total > 0 && html`<progress aria-label="Photos classified" max=${server.ingest_total} value=${server.ingested_count} />`}`}
    </header>`;
}

const Banner = ({ text, isMinor, children }) =>
  html`<div class=${isMinor ? "banner minor" : "banner"}><span class="grow">${text}</span>${children}</div>`;

function ConnectionBanner() {
  const { connection, outbox, project } = state;
  const unsavedNote = outbox.length ? ` Keep this tab open: it still has ${formatCount(outbox.length, "decision")} to save.` : "";
  if (connection === "offline") {
    return html`<${Banner} text=${`fieldshot is not running. Start it again, and this page will carry on.${unsavedNote}`} />`;
  }
  return html`
    <${Banner} text=${`This tab belongs to ${project.path}, which is no longer open. It carries on when that is opened again.${unsavedNote}`}>
      <a href="./" target=${outbox.length ? "_blank" : undefined}>Go to the open project</a>
    <//>`;
}

function ProjectBanners() {
  const { server, refusal, missingPhoto, imageAttempt } = state;
  const unreadableCount = countPlaceholderFiles(UNREADABLE_LABEL);
  const isInterrupted = server.is_unfinished && !server.ingest_total && !server.is_loading && !server.ingest_error;
  const missingText = `fieldshot ${missingPhoto}. Connect its card or disk. If the photos have moved, add their new directory, and their labels follow them.`;
  return html`
    ${refusal && html`<${Banner} text=${refusal}><button onClick=${() => setState({ refusal: "" })}>Dismiss</button><//>`}
    ${server.error && html`<${Banner} text=${`The model has stopped: ${server.error}. Your decisions are still saved.`} />`}
    ${server.ingest_error && html`<${Banner} text=${`The photos were not added: ${server.ingest_error.replaceAll("--station", "the Station field of Add cards")}.`} />`}
    ${isInterrupted && html`<${Banner} text="The last run was stopped, so photos may be missing. Add their directory again to finish it." />`}
    ${missingPhoto && html`
      <${Banner} text=${missingText}>
        <button onClick=${() => setState({ missingPhoto: "", imageAttempt: imageAttempt + 1 })}>Try again</button>
      <//>`}
    ${unreadableCount > 0 && html`
      <${Banner} isMinor text=${`${formatCount(unreadableCount, "file")} cannot be read. Copy each from its card again, and add the directory once more.`}>
        <a href="#browse/unreadable">List them</a>
      <//>`}`;
}

/** The banners are below the screen, so that nothing on it moves when one appears. */
export const Banners = () => html`
  <div id="alert" role="alert">
    ${state.connection !== "online" && state.project && !state.start.hasQuit && html`<${ConnectionBanner} />`}
    ${state.server && html`<${ProjectBanners} />`}
  </div>`;
