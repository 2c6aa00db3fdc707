// The Browse screen: a filtered grid of bursts, for accepting or relabelling many at once.

import {
  DecisionButton, Field, Notice, PendingNotice, PreviewButton, Select, Slider, Thumbnail, moveGridFocus,
} from "../components/controls.js";
import { html, useLayoutEffect, useRef } from "../components/html.js";
import { isNameKey } from "../components/keyboard.js";
import { SpeciesField } from "../components/species-field.js";
import {
  getAcceptedLabel, isPageObsolete, isPageOutdated, isTileSaving, labelSelection, listSelectedTiles, openTile,
  reloadTiles, setSelection, submitRename, submitSelectionName, toggleTile, updateBrowse, updateQuery,
} from "../model/browse.js";
import { countByLabel } from "../model/draft.js";
import { formatCount, formatLabelCounts, formatNumber, formatPercent, formatPhotoCount } from "../model/format.js";
import { EMPTY_LABEL } from "../model/names.js";
import { state } from "../model/store.js";

const CONFIDENCE_OPTIONS = [["", "Any"], ["0-0.5", "Below 50%"], ["0.5-0.9", "50 to 90%"], ["0.9-1", "Above 90%"]];
const VERIFIED_OPTIONS = [["", "Either"], ["false", "Not yet"], ["true", "Yes"]];
const ORDER_OPTIONS = [["doubt", "Least sure first"], ["sure", "Surest first"], ["time", "By time"]];
const MAX_FRAMES_PER_TILE_ROW = 3;

// The grid's position survives a visit to another screen.
let scrollPosition = { query: null, top: 0 };

const OutcomeButton = ({ name, file_count: fileCount, text = name }) => html`
  <button class="sidebar-item" aria-current=${state.browse.query.outcome === name} onClick=${() => updateQuery({ outcome: name })}>
    <span class="name" title=${text}>${text}</span><small>${fileCount != null && formatNumber(fileCount)}</small>
  </button>`;

function Sidebar() {
  const { species, placeholders } = state.server;
  const { query: { outcome }, renameText } = state.browse;
  const renderButton = (entry) => html`<${OutcomeButton} key=${entry.name} ...${entry} />`;
  return html`
    <nav class="sidebar" aria-label="Species">
      <h2 class="sidebar-heading">Species <small>photos</small></h2>
      <${OutcomeButton} name="" text="All but the empty" />
      ${species.map(renderButton)}
      <hr />
      ${placeholders.filter((entry) => entry.file_count).map(renderButton)}
      ${species.some(({ name }) => name === outcome) && html`
        <div class="sidebar-footer rename">
          <small>Rename or merge ${outcome}</small>
          <${SpeciesField} label="New or existing name" text=${renameText}
            onText=${(text) => updateBrowse({ renameText: text })} onSubmit=${(text) => submitRename(outcome, text)} />
          <${DecisionButton} disabled=${!renameText.trim()} onClick=${() => submitRename(outcome, renameText)}>Rename<//>
        </div>`}
    </nav>`;
}

function Filters() {
  const { query } = state.browse;
  const renderSelect = (title, name, options) => html`
    <${Field} title=${title}><${Select} options=${options} value=${query[name]} onSelect=${(value) => updateQuery({ [name]: value })} /><//>`;
  const renderDate = (title, name) => html`
    <${Field} title=${title}><input type="date" value=${query[name]} onInput=${(event) => updateQuery({ [name]: event.target.value })} /><//>`;
  return html`
    <div class="row filters">
      ${renderSelect("Station", "station", [["", "All"], ...state.server.stations.map((name) => [name, name])])}
      ${renderDate("From", "start")}
      ${renderDate("To", "end")}
      ${renderSelect("Confidence", "confidence", CONFIDENCE_OPTIONS)}
      ${renderSelect("Checked", "verified", VERIFIED_OPTIONS)}
      ${query.similar_to
        ? html`<button onClick=${() => updateQuery({ similar_to: null })}>Most alike first ✕</button>`
        : renderSelect("Order", "order", ORDER_OPTIONS)}
    </div>`;
}

function ActionBar() {
  const { page, text } = state.browse;
  const tiles = listSelectedTiles();
  const isDisabled = !tiles.length;
  const showSimilar = () => updateQuery({ similar_to: tiles[0].representative.media_id, outcome: "" });
  return html`
    <div class="row actions">
      <button class="select-all" disabled=${isPageObsolete() || !page.tiles.length} onClick=${() => setSelection(isDisabled ? page.tiles.keys() : [])}>
        ${isDisabled ? "Select all" : "Select none"}
      </button>
      <${DecisionButton} class="primary" disabled=${isDisabled} onClick=${labelSelection}>Accept<//>
      <${SpeciesField} label="Relabel as" text=${text} disabled=${isDisabled}
        onText=${(newText) => updateBrowse({ text: newText })} onSubmit=${submitSelectionName} />
      <${DecisionButton} disabled=${isDisabled || !text.trim()} onClick=${() => submitSelectionName(text)}>Relabel<//>
      <${DecisionButton} disabled=${isDisabled} onClick=${() => labelSelection(EMPTY_LABEL)}>Empty<//>
      <button disabled=${tiles.length !== 1} onClick=${showSimilar}>More like this</button>
      <button disabled=${tiles.length !== 1} onClick=${() => openTile(tiles[0])}>Open</button>
      <span class="grow muted name">
        ${!isDisabled && `${formatCount(tiles.length, "burst")}, ${formatPhotoCount(tiles.flatMap((tile) => tile.rows))}`}
      </span>
    </div>`;
}

function TileCaption({ tile }) {
  const row = tile.representative;
  if (isTileSaving(tile)) return html`<span class="label muted">Not saved yet</span>`;
  const counts = countByLabel(row.animals);
  const label = counts.size > 1 ? formatLabelCounts(counts) : getAcceptedLabel(row) ?? row.outcome;
  const name = row.status === "error" ? row.path : label;
  return html`
    <span class="label">
      <span class="name">${name}${row.suggestion && "?"}</span>
      ${row.verified ? html`<small class="verified">✓</small>` : html`<small>${row.status !== "unknown" && formatPercent(row.confidence)}</small>`}
    </span>`;
}

function Tile({ tile, index }) {
  const { representative: row, rows, isWhole } = tile;
  const columnCount = isWhole ? Math.min(rows.length, MAX_FRAMES_PER_TILE_ROW) : 1;
  return html`
    <div class=${`tile ${isWhole ? "whole" : ""} ${row.status === "error" ? "unreadable" : ""}`} style=${{ "--columns": columnCount }}>
      <button class="tile-button" tabindex=${index ? -1 : 0} aria-pressed=${state.browse.selectedIndices.includes(index)}
        title=${`${row.path}\n${row.station}, ${row.time ?? "no time"}`}
        onClick=${(event) => toggleTile(index, event.shiftKey)} onDblClick=${() => openTile(tile)}>
        <span class="thumbnails">${(isWhole ? rows : [row]).map((shownRow) => html`<${Thumbnail} row=${shownRow} isWhole=${isWhole} />`)}</span>
        ${!isWhole && rows.length > 1 && html`<span class="badge">${formatPhotoCount(rows)}</span>`}
        <${TileCaption} tile=${tile} />
      </button>
      ${row.status !== "error" && html`<${PreviewButton} rows=${rows} row=${rows.find(({ id }) => id === row.id)} />`}
    </div>`;
}

function Grid() {
  const { page, query, tileSize } = state.browse;
  const gridRef = useRef();
  const isObsolete = isPageObsolete();
  useLayoutEffect(() => { gridRef.current.scrollTop = scrollPosition.query === query ? scrollPosition.top : 0; }, [query]);
  return html`
    <div class="grid" ref=${gridRef} inert=${isObsolete} aria-busy=${isObsolete} style=${{ "--tile-size": `${tileSize}px` }}
      onScroll=${(event) => { scrollPosition = { query, top: event.target.scrollTop }; }}>
      ${page?.tiles.length
        ? page.tiles.map((tile, index) => html`<${Tile} key=${tile.representative.id} tile=${tile} index=${index} />`)
        : html`<${PendingNotice} isLoaded=${!isObsolete}><${Notice} title="No photos match">Try other filters.<//><//>`}
    </div>`;
}

function Pagination() {
  const { page, query: { offset }, tileSize } = state.browse;
  const { total = 0, page_size: pageSize = 0 } = page ?? {};
  return html`
    <div class="row pagination">
      <button disabled=${!offset} onClick=${() => updateQuery({ offset: offset - pageSize })}>Previous</button>
      <button disabled=${offset + pageSize >= total} onClick=${() => updateQuery({ offset: offset + pageSize })}>Next</button>
      <span class="grow muted">
        ${total > 0 && `${formatNumber(offset + 1)} to ${formatNumber(Math.min(offset + pageSize, total))} of ${formatCount(total, "burst")}`}
      </span>
      ${!isPageObsolete() && isPageOutdated() && html`<button onClick=${reloadTiles}>Show the latest results</button>`}
      <${Slider} title="Tile size" min="110" max="410" step="30" value=${tileSize} onValue=${(value) => updateBrowse({ tileSize: value })} />
    </div>`;
}

export const BrowseScreen = () => html`
  <div class="with-sidebar">
    <${Sidebar} />
    <div class="browse"><h1 class="visually-hidden">Browse</h1><${Filters} /><${ActionBar} /><${Grid} /><${Pagination} /></div>
  </div>`;

export function handleBrowseKey(event) {
  const tile = event.target.closest(".tile") ?? document.querySelector(".grid .tile:hover");
  if (event.key === "." && tile) return tile.querySelector(".preview-button")?.click() ?? true;
  // The key is not consumed, so that the field receives it.
  if (isNameKey(event)) document.querySelector(".actions input").focus();
  return moveGridFocus(event, ".tile-button");
}
