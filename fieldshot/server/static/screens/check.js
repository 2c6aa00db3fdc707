// The Check screen: one burst at a time.

import { DecisionButton, Notice, PendingNotice, Photo, Slider, Thumbnail } from "../components/controls.js";
import { html, useEffect, useLayoutEffect, useRef, useState } from "../components/html.js";
import { dropTypedName, isNameKey } from "../components/keyboard.js";
import { SpeciesField } from "../components/species-field.js";
import { MAX_ZOOM, Viewer, transformBox } from "../components/viewer.js";
import {
  addBox, adjustCount, clickPoint, getActiveIndex, isEditingBoxes, removeAnimal, setActiveBox, stepSelection,
} from "../model/animals.js";
import {
  discardDraft, getBurst, isKeyLocked, labelBurst, showRow, skipBurst, stepRow, submitBurstName, toggleEmpty, toggleNameTarget,
  updateCheck,
} from "../model/check.js";
import {
  countByLabel, getCurrentRow, isRowEmpty, isRowInScope, listAnimals, listNamedAnimals, listSuggestedLabels,
} from "../model/draft.js";
import { formatCount, formatLabelCounts, formatPercent, getFileName } from "../model/format.js";
import { EMPTY_LABEL } from "../model/names.js";
import { stepHistory } from "../model/outbox.js";
import { showToast, state } from "../model/store.js";

const SPOT_CHECK_TARGET_COUNT = 30;
const MIN_DISPLAYED_CONFIDENCE = 0.005;
// The arguments of `transformBox` for each key: x offset, y offset and scale.
const BOX_ADJUSTMENTS = {
  ArrowLeft: [-0.02, 0, 1], ArrowRight: [0.02, 0, 1], ArrowUp: [0, -0.02, 1], ArrowDown: [0, 0.02, 1],
  PageUp: [0, 0, 1.15], PageDown: [0, 0, 1 / 1.15],
};

const toggleBoxEditing = () => updateCheck({ isEditingBoxes: !state.check.isEditingBoxes, selectedIndex: null });

function Filmstrip({ burst, draft, currentRow }) {
  const stripRef = useRef();
  useEffect(() => {
    stripRef.current.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }, [currentRow.id]);
  function handleClick(event, row) {
    showRow(row);
    if (row === currentRow || event.shiftKey) toggleEmpty(event.shiftKey);
  }
  return html`
    <div class="filmstrip" ref=${stripRef}>${burst.rows.map((row) => {
      const isEmpty = isRowEmpty(row, draft);
      const isInScope = isRowInScope(row, draft);
      return html`
        <button key=${row.id} class=${`frame ${isEmpty ? "empty" : ""} ${isInScope ? "" : "excluded"}`}
          tabindex=${row === currentRow ? 0 : -1} aria-current=${row === currentRow} onClick=${(event) => handleClick(event, row)}>
          <${Thumbnail} row=${row} isWhole=${row.status === "empty"} />
          <span class="name">${isInScope ? (isEmpty ? "empty" : formatLabelCounts(countByLabel(listNamedAnimals(burst, row, draft)))) : "unchanged"}</span>
        </button>`;
    })}</div>`;
}

function FrameView({ burst, draft, row }) {
  const { zoom, zoomOrigin, brightness } = state.check;
  const [playingRowId, setPlayingRowId] = useState(null);
  const isPlaying = playingRowId === row.id;
  const animals = isPlaying ? [] : listNamedAnimals(burst, row, draft);
  return html`
    <div class="frame-view">
      <${Viewer} url=${row.image_url + (isPlaying ? "&play=true" : "")} alt=${row.path} animals=${animals} selectedIndex=${state.check.selectedIndex}
        zoom=${isPlaying ? 1 : zoom} zoomOrigin=${zoomOrigin} onDraw=${isEditingBoxes() ? addBox : setActiveBox} onPoint=${clickPoint}
        onZoom=${(newZoom, origin) => updateCheck({ zoom: newZoom, zoomOrigin: origin })} />
      ${getHint() && html`<p class="hint" role="status">${getHint()}</p>`}
      <div class="row frame-controls">
        <p class="caption grow name">
          <strong>${row.station}</strong> · ${row.time ?? "no time"} · <span title=${row.path}>${getFileName(row.path)}</span>
        </p>
        ${row.is_video && html`
          <button onClick=${() => setPlayingRowId(isPlaying ? null : row.id)}>${isPlaying ? "Show the best frame" : "Play the clip"}</button>`}
        <${Slider} title="Zoom" min="1" max=${MAX_ZOOM} step="0.25" value=${zoom} onValue=${(value) => updateCheck({ zoom: value })} />
        <${Slider} title="Brightness" min="0.5" max="5" step="0.25" value=${brightness} onValue=${(value) => updateCheck({ brightness: value })} />
      </div>
      <${Filmstrip} burst=${burst} draft=${draft} currentRow=${row} />
    </div>`;
}

function SpotCheckNote() {
  const count = state.server.spot_check_count;
  const text = count >= SPOT_CHECK_TARGET_COUNT ? `${count} bursts, which is enough.` : `${count} of ${SPOT_CHECK_TARGET_COUNT} random bursts.`;
  return html`<p class="spot-check">Spot check: ${text} <a href="#check">Back to the queue</a></p>`;
}

function Prediction({ burst, draft, row }) {
  const labels = listSuggestedLabels(burst, draft);
  const representative = burst.rows[burst.representative_index];
  const activeBox = listAnimals(row, draft)[getActiveIndex()]?.box;
  const drawnBox = String(activeBox) !== String(row.box) && activeBox;
  const cropUrl = drawnBox ? `${row.image_url}&crop=true&brighten=true${drawnBox.map((value) => `&box=${value}`).join("")}` : row.crop_url;
  const confidenceText = representative.outcome === labels?.[0] && formatPercent(representative.confidence);
  const isSuggestion = labels?.[0] === representative.suggestion;
  const statusText = representative.verified ? "Checked" : [isSuggestion ? "Only a guess" : burst.reason, confidenceText].filter(Boolean).join(" · ");
  const countPhotos = (rows) => new Set(rows.map((other) => other.media_id)).size;
  const photoCount = countPhotos(burst.rows);
  const occupiedCount = countPhotos(burst.rows.filter((other) => !isRowEmpty(other, draft)));
  return html`
    <div class="prediction">
      <div class="crop"><${Photo} url=${cropUrl} alt="The animal" loading="eager" /></div>
      <div class="prediction-details">
        <small>${statusText}</small>
        <h1>${labels?.join(" and ") ?? "What is this?"}</h1>
        <small>${photoCount > 1 ? `In ${occupiedCount} of ${photoCount} photos` : "One photo"}</small>
        <${DecisionButton} class="primary" shortcut="Enter" disabled=${!labels} onClick=${labelBurst}>Accept<//>
      </div>
    </div>`;
}

function AnimalCounts({ burst, draft, row }) {
  const { nameTarget } = state.check;
  const counts = [...countByLabel(listNamedAnimals(burst, row, draft))];
  const getName = (label) => (counts.length > 1 ? ` ${label}` : "");
  return html`
    <section class="animal-counts" aria-label="In this frame">
      ${(counts.length ? counts : [[null, 0]]).map(([label, count]) => html`
        <div class="row count">
          <span class="grow name" title=${label}>${count ? label ?? "Not named yet" : "No animal in this frame"}</span>
          <button aria-label=${`One fewer${getName(label)}`} onClick=${() => adjustCount(-1, label)}>−</button>
          <output aria-label=${`Count${getName(label)}`}>${count}</output>
          <button aria-label=${`One more${getName(label)}`} onClick=${() => adjustCount(1, label)}>+</button>
        </div>`)}
      <div class="row">
        <button class="grow" aria-pressed=${nameTarget === "species"} onClick=${() => toggleNameTarget("species")}>Add a species <kbd>${"&"}</kbd></button>
        <button class="grow" aria-pressed=${isEditingBoxes()} disabled=${row.is_video} onClick=${toggleBoxEditing}>Edit boxes <kbd>#</kbd></button>
      </div>
    </section>`;
}

function getHint() {
  const { nameTarget, selectedIndex } = state.check;
  if (selectedIndex !== null) return "Type or pick a name for the selected box. Delete removes it.";
  if (nameTarget) return `Type or pick ${nameTarget === "frame" ? "a name for this frame" : "the species to add to this frame"}.`;
  return isEditingBoxes() && "Click an animal to add it, or a box to remove it. Drag for an exact box.";
}

const Candidate = ({ name, confidence, example_urls: exampleUrls, index }) => html`
  <${DecisionButton} class=${exampleUrls.length ? "candidate wide" : "candidate"} onClick=${() => labelBurst(name)}>
    <kbd>${index + 1}</kbd>
    <span class="name" title=${name}>${name} <small>${confidence >= MIN_DISPLAYED_CONFIDENCE && formatPercent(confidence)}</small></span>
    ${exampleUrls.map((url) => html`<${Photo} url=${url} />`)}
  <//>`;

function EmptyQueueNotice() {
  const { skippedIds, isExhausted, opening } = state.check;
  return html`
    <${PendingNotice} isLoaded=${isExhausted && !opening}>
      <${Notice} title="Nothing is left to check">
        ${skippedIds.length > 0 && !state.check.isSpotCheck && html`
          <button onClick=${() => updateCheck({ skippedIds: [] })}>Go back to the ${formatCount(skippedIds.length, "burst")} that you skipped</button>`}
        <a href="#deliver">Deliver the results</a>
      <//>
    <//>`;
}

export function CheckScreen() {
  const { draft, text, nameTarget, isSpotCheck, brightness, blurCount, returnScreen } = state.check;
  const inputRef = useRef();
  useLayoutEffect(() => inputRef.current?.blur(), [blurCount]);
  const burst = getBurst();
  if (!burst) return html`<${EmptyQueueNotice} />`;
  const burstProps = { burst, draft, row: getCurrentRow(burst, draft) };
  return html`
    <div class="check" data-burst=${burst.burst_id} style=${{ "--brightness": brightness }}>
      <${FrameView} ...${burstProps} />
      <div class="decision-panel">
        ${isSpotCheck && html`<${SpotCheckNote} />`}
        ${returnScreen && html`<a href=${`#${returnScreen}`}>← Back to Browse</a>`}
        <${Prediction} ...${burstProps} />
        <${SpeciesField} label="Type a species" text=${text} inputRef=${inputRef}
          onText=${(newText) => updateCheck({ text: newText, isPinned: true })} onSubmit=${submitBurstName} />
        <div class="row">
          <${DecisionButton} shortcut="0" onClick=${() => labelBurst(EMPTY_LABEL)}>Empty<//>
          <${DecisionButton} shortcut="↓" onClick=${skipBurst}>Skip<//>
          <label><input type="checkbox" checked=${nameTarget === "frame"} onChange=${() => toggleNameTarget("frame")} /> This frame only <kbd>/</kbd></label>
        </div>
        <div class="candidates">${burst.candidates.map((candidate, index) => html`<${Candidate} ...${candidate} index=${index} />`)}</div>
        <${AnimalCounts} ...${burstProps} />
      </div>
    </div>`;
}

export function handleCheckKey(event) {
  const { key, repeat } = event;
  const burst = getBurst();
  if (key === "Backspace") return repeat || (stepHistory("undo") ?? true);
  if (!burst) return isNameKey(event) && dropTypedName();
  if (isKeyLocked(key)) return showToast("The suggestions have just changed. Look again, and then press your key.") ?? true;
  const { draft, zoom, brightness, selectedIndex } = state.check;
  const row = getCurrentRow(burst, draft);
  const boxAdjustment = (event.shiftKey || key.startsWith("Page")) && BOX_ADJUSTMENTS[key];
  const candidate = /^[1-9]$/.test(key) && burst.candidates[key - 1];
  const action = {
    Enter: () => repeat || labelBurst(),
    0: () => repeat || labelBurst(EMPTY_LABEL),
    " ": () => toggleEmpty(event.shiftKey),
    "+": () => adjustCount(1),
    "=": () => adjustCount(1),
    "-": () => adjustCount(-1),
    "*": () => updateCheck({ brightness: brightness >= 4 ? 1 : Math.min(2 * brightness, 5) }),
    "/": () => toggleNameTarget("frame"),
    "&": () => toggleNameTarget("species"),
    "#": toggleBoxEditing,
    "[": () => stepSelection(-1),
    "]": () => stepSelection(1),
    Delete: () => selectedIndex !== null && removeAnimal(selectedIndex),
    Insert: () => row.is_video || addBox(transformBox(null, 0, 0, 1)),
    ArrowLeft: () => stepRow(-1),
    ArrowRight: () => stepRow(1),
    ArrowUp: () => updateCheck({ zoom: zoom > 1 ? 1 : 3, zoomOrigin: null }),
    ArrowDown: () => repeat || skipBurst(),
    Escape: discardDraft,
  }[key];
  if (boxAdjustment) setActiveBox(transformBox(listAnimals(row, draft)[getActiveIndex()]?.box, ...boxAdjustment));
  else if (candidate) repeat || labelBurst(candidate.name);
  else if (action) action();
  else {
    // The key is not consumed, so that the field receives it.
    if (isNameKey(event)) document.querySelector(".check .species-field input").focus();
    return false;
  }
  return true;
}
