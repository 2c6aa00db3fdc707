// A field for a path on the server's computer, with a dialog that browses its directories.

import { fetchJson } from "../model/client.js";
import { formatCount } from "../model/format.js";
import { Modal } from "./dialogs.js";
import { html, useEffect, useId, useRef, useState } from "./html.js";

const DirectoryIcon = () => html`<svg viewBox="0 0 16 16" aria-hidden="true"><path d="M1 3h5l2 2h7v8H1z" /></svg>`;

/**
 * @param {Object} props
 * @param {RegExp} [props.filePattern] Matches the names of the files that can be chosen.
 * @param {boolean} [props.allowsDirectory] Whether a directory can be chosen.
 * @param {(path?: string) => void} props.onClose Called with the chosen path, or with none.
 */
export function PathChooser({ title, initialPath, filePattern, allowsDirectory, onClose }) {
  const [listing, setListing] = useState(null);
  const [error, setError] = useState("");
  const latestPathRef = useRef();
  const listRef = useRef();

  async function showDirectory(path) {
    latestPathRef.current = path;
    try {
      const response = await fetchJson("/api/directory", { path });
      if (latestPathRef.current !== path) return;
      setListing(response);
      setError("");
      listRef.current?.focus();
      listRef.current?.scrollTo(0, 0);
    } catch (requestError) {
      setError(requestError.message);
    }
  }

  useEffect(() => { showDirectory(initialPath); }, []);
  const entries = listing?.entries.filter((entry) => entry.is_directory || filePattern?.test(entry.name)) ?? [];
  return html`
    <${Modal} title=${title} className="chooser" onClose=${() => onClose()}>
      <div class="row">
        <button type="button" data-decision disabled=${!listing?.parent} onClick=${() => showDirectory(listing.parent)}>↑ Up</button>
        <strong class="grow name" title=${listing?.path}>${listing?.path}</strong>
      </div>
      <div class="chooser-panes">
        <div class="chooser-list">${listing?.bookmarks.map(({ name, path }) => html`
          <button type="button" title=${path} onClick=${() => showDirectory(path)}><span class="name">${name}</span></button>`)}
        </div>
        <div class="chooser-list entries" ref=${listRef} tabindex="-1">
          ${entries.map(({ name, path, is_directory: isDirectory }) => html`
            <button key=${path} type="button" data-decision onClick=${() => (isDirectory ? showDirectory(path) : onClose(path))}>
              ${isDirectory && html`<${DirectoryIcon} />`}<span class="name">${name}</span>
            </button>`)}
          ${listing?.omitted_count > 0 && html`<p>${formatCount(listing.omitted_count, "more item")} cannot be listed. Type the path instead.</p>`}
        </div>
      </div>
      <div class="row">
        <span class=${error ? "grow error" : "grow muted"} role="status">
          ${error || (listing?.media_count > 0 && `${formatCount(listing.media_count, "photo")} directly in this directory`)}
        </span>
        ${allowsDirectory && html`
          <button type="button" class="primary" disabled=${!listing} onClick=${() => onClose(listing.path)}>Choose this directory</button>`}
      </div>
    <//>`;
}

/** A labelled path input. `filePattern` and `allowsDirectory` are as for `PathChooser`. */
export function PathField({ title, hint, value, onValue, filePattern, allowsDirectory = true, required = true }) {
  const id = useId();
  const [isChoosing, setIsChoosing] = useState(false);
  function handleClose(path) {
    setIsChoosing(false);
    if (path) onValue(path);
  }
  return html`
    <div class="form-field">
      <label for=${id}>${title}</label>
      <div class="row">
        <input id=${id} class="grow" required=${required} spellcheck=${false} value=${value} onInput=${(event) => onValue(event.target.value)} />
        <button type="button" aria-describedby=${id} onClick=${() => setIsChoosing(true)}>Choose…</button>
      </div>
      ${hint && html`<small>${hint}</small>`}
      ${isChoosing && html`
        <${PathChooser} title=${title} initialPath=${value.trim()} filePattern=${filePattern} allowsDirectory=${allowsDirectory} onClose=${handleClose} />`}
    </div>`;
}
