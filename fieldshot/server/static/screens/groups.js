// The Groups screen: clusters of similar animals to label, for starting without a support set.

import { DecisionButton, Notice, PendingNotice, PreviewButton, Thumbnail, moveGridFocus } from "../components/controls.js";
import { countPlaceholderFiles } from "../components/header.js";
import { html, useLayoutEffect, useRef } from "../components/html.js";
import { dropTypedName, isNameKey } from "../components/keyboard.js";
import { SpeciesField } from "../components/species-field.js";
import { formatCount, formatNumber, formatPhotoCount } from "../model/format.js";
import {
  closeGroup, focusGroup, getSuggestedName, isGroupOpen, labelGroup, listKeptRows, submitGroupName, toggleMember, updateGroup,
} from "../model/groups.js";
import { EMPTY_LABEL, listUnusedExpectedNames } from "../model/names.js";
import { state } from "../model/store.js";

function Member({ group, row }) {
  function handleClick(event) {
    toggleMember(group, row.id);
    if (event.detail) focusGroup(group.key, false);
  }
  return html`
    <div class="tile">
      <button type="button" class="member" aria-pressed=${!group.droppedIds.includes(row.id)} disabled=${!isGroupOpen(group)}
        tabindex=${row === group.rows[0] ? 0 : -1} title=${`${row.path}\n${row.time ?? ""}`} onClick=${handleClick}>
        <${Thumbnail} row=${row} />
        ${row.count > 1 && html`<span class="badge">${row.count} animals</span>`}
      </button>
      <${PreviewButton} rows=${group.rows} row=${row} />
    </div>`;
}

function GroupOutcome({ group }) {
  if (group.isSkipped) return html`<span class="muted">Skipped</span>`;
  const isSaving = state.outbox.some(({ entry }) => entry.id === group.decision.id);
  return html`<strong class="name">${group.decision.label}</strong>
    <span class=${isSaving ? "muted" : "verified"}>${formatPhotoCount(listKeptRows(group))} ${isSaving ? "not saved yet" : "saved ✓"}</span>`;
}

function GroupCard({ group, number }) {
  const { key, text } = group;
  const [cardRef, inputRef] = [useRef(), useRef()];
  const { focusRequest } = state.groups;
  useLayoutEffect(() => {
    if (focusRequest?.key !== key) return;
    inputRef.current?.focus({ preventScroll: true });
    if (focusRequest.shouldScroll) cardRef.current.scrollIntoView({ block: "nearest" });
  }, [focusRequest]);
  const keptRows = listKeptRows(group);
  const suggestedName = getSuggestedName(group);
  return html`
    <section ref=${cardRef} class=${isGroupOpen(group) ? "group open" : "group"} aria-label=${`Group ${number}`}>
      <div class="members">${group.rows.map((row) => html`<${Member} key=${row.id} group=${group} row=${row} />`)}</div>
      <div class="row group-actions">${isGroupOpen(group) ? html`
        <${SpeciesField} label="Name these" text=${text} inputRef=${inputRef}
          onText=${(newText) => updateGroup(key, { text: newText })} onSubmit=${(name) => submitGroupName(key, name)} />
        <${DecisionButton} class="primary" disabled=${!keptRows.length || !text?.trim()} onClick=${() => submitGroupName(key, text)}>
          Name ${formatPhotoCount(keptRows)}
        <//>
        ${suggestedName && html`<${DecisionButton} class="name" onClick=${() => labelGroup(key, suggestedName)}>These are ${suggestedName}<//>`}
        <span class="grow" />
        <${DecisionButton} disabled=${!keptRows.length} onClick=${() => labelGroup(key, EMPTY_LABEL)}>No animal<//>
        <${DecisionButton} onClick=${() => closeGroup(key, { isSkipped: true })}>Skip<//>` : html`<${GroupOutcome} group=${group} />`}
      </div>
    </section>`;
}

function SpeciesList() {
  const { species } = state.server;
  const expectedNames = listUnusedExpectedNames();
  const emptyCount = countPlaceholderFiles(EMPTY_LABEL);
  return html`
    <aside class="sidebar" aria-label="Species so far" tabindex="0">
      <h2 class="sidebar-heading">Species so far <small>photos</small></h2>
      ${species.length ? species.map(({ name, file_count: fileCount }) => html`
        <div key=${name} class="sidebar-item"><span class="name" title=${name}>${name}</span><small>${formatNumber(fileCount)}</small></div>`)
        : html`<p>None yet. The rest of the card is sorted as soon as you name one.</p>`}
      ${expectedNames.length > 0 && html`
        <hr /><h2 class="sidebar-heading">Not found yet</h2>
        ${expectedNames.map((name) => html`<div key=${name} class="sidebar-item muted"><span class="name" title=${name}>${name}</span></div>`)}`}
      <div class="sidebar-footer">
        ${emptyCount > 0 && html`<p><a href="#browse/empty">${formatCount(emptyCount, "empty photo")}</a> set aside.</p>`}
        ${species.length > 0 && html`<p>When no new species turns up, <a href="#check">check the rest</a>.</p>`}
      </div>
    </aside>`;
}

export function GroupsScreen() {
  const { items, isExhausted } = state.groups;
  return html`
    <div class="with-sidebar">
      <${SpeciesList} />
      <div class="groups">
        <h1>Name the animals that look alike</h1>
        <p>Click any that do not belong, type the species, and press <kbd>Enter</kbd>.</p>
        ${items.map((group, index) => html`<${GroupCard} key=${group.key} group=${group} number=${index + 1} />`)}
        ${!items.some(isGroupOpen) && html`
          <${PendingNotice} isLoaded=${isExhausted}>
            <${Notice} title="No group is left to name"><a href="#check">Check the remaining bursts</a><//>
          <//>`}
      </div>
    </div>`;
}

export function handleGroupsKey(event) {
  const tile = event.target.closest(".tile");
  if (event.key === "." && tile) return tile.querySelector(".preview-button").click() ?? true;
  if (!isNameKey(event)) return moveGridFocus(event, ".group.open .member");
  const input = event.target.closest(".group")?.querySelector("input");
  if (!input) return dropTypedName();
  // The key is not consumed, so that the field receives it.
  input.focus();
  return false;
}
