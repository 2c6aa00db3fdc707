// The modal dialogs: a question, a preview of whole frames, and the list of keys.

import { getFileName } from "../model/format.js";
import { closeDialog, state, updateSlice } from "../model/store.js";
import { DecisionButton } from "./controls.js";
import { html, useLayoutEffect, useRef } from "./html.js";
import { Viewer } from "./viewer.js";

const KEYS_BY_SECTION = {
  Check: [
    ["Enter", "Accept what is shown"], ["1 to 9", "Pick that species"], ["A letter", "Type a species; Tab completes it"],
    ["0", "The whole burst is empty"], ["↓", "Skip the burst"], ["← →", "Show the other frames"],
    ["Space", "This frame is empty, or not"], ["Shift+Space", "So are all frames up to this one"],
    ["/", "Name only this frame next"], ["+ −", "Change the count"], ["↑", "Zoom in on the box"], ["*", "Brighten the photo"],
    ["Shift+arrows", "Move the box"], ["Page Up, Page Down", "Resize the box"], ["Escape", "Drop your changes to this burst"],
    ["Backspace", "Undo"],
  ],
  "Several animals": [
    ["[ ]", "Select a box, to name it alone"], ["Insert, Delete", "Add a box, or remove it"],
    ["#", "Add and remove boxes by clicking"], ["&", "Add a species to this frame"],
  ],
  "Groups and Browse": [["Arrows", "Move among the tiles"], ["Space", "Select or drop a tile"], [".", "Show the tile's whole frame"]],
  Everywhere: [["Ctrl+Z", "Undo"], ["Ctrl+Shift+Z", "Redo"], ["Alt+1 to Alt+4", "Go to a screen"], ["?", "Show these keys"]],
};

/** A modal dialog. It takes the focus itself, so that keys that were typed ahead activate no button. */
export function Modal({ title, className, onKey, onClose = closeDialog, children }) {
  const dialogRef = useRef();
  useLayoutEffect(() => {
    const dialog = dialogRef.current;
    dialog.showModal();
    dialog.focus();
    return () => dialog.close();
  }, []);
  return html`
    <dialog ref=${dialogRef} class=${className} tabindex="-1" aria-label=${title} onKeyDown=${onKey}
      onCancel=${(event) => { event.preventDefault(); onClose(); }}>
      <div class="row dialog-title"><h2 class="grow">${title}</h2><button type="button" onClick=${() => onClose()}>Close <kbd>Esc</kbd></button></div>
      ${children}
    </dialog>`;
}

export function QuestionDialog({ title, text, choices }) {
  function handleKey(event) {
    const choice = choices[event.key - 1];
    if (!choice || event.repeat) return;
    event.preventDefault();
    closeDialog(choice.value);
  }
  return html`
    <${Modal} title=${title} onKey=${handleKey}>
      <p>${text}</p>
      <div class="choices">${choices.map((choice, index) => html`
        <${DecisionButton} shortcut=${String(index + 1)} onClick=${() => closeDialog(choice.value)}>${choice.text}<//>`)}
      </div>
    <//>`;
}

export function PreviewDialog({ rows, index }) {
  const row = rows[index];
  const stepFrame = (step) => updateSlice("dialog", { index: (state.dialog.index + step + rows.length) % rows.length });
  function handleKey({ key }) {
    if (key === ".") closeDialog();
    else if (key === "ArrowLeft" || key === "ArrowRight") stepFrame(key === "ArrowLeft" ? -1 : 1);
  }
  return html`
    <${Modal} title=${getFileName(row.path)} className="preview" onKey=${handleKey}>
      <${Viewer} url=${`${row.image_url}&brighten=true`} alt=${row.path} animals=${row.animals} />
      <div class="row">
        <span class="grow name" title=${row.path}>${row.station} · ${row.time ?? "no time"} · ${row.error ?? row.outcome}</span>
        ${rows.length > 1 && html`
          <button onClick=${() => stepFrame(-1)}>Previous</button>
          <span>${index + 1} of ${rows.length}</span>
          <button onClick=${() => stepFrame(1)}>Next</button>`}
      </div>
    <//>`;
}

export const HelpDialog = () => html`
  <${Modal} title="Keys" className="help">
    <div class="help-sections">${Object.entries(KEYS_BY_SECTION).map(([section, keys]) => html`
      <section><h3>${section}</h3><dl>${keys.map(([key, text]) => html`<dt><kbd>${key}</kbd></dt><dd>${text}</dd>`)}</dl></section>`)}
    </div>
  <//>`;
