// The start screen, which opens or creates a project, and the dialog that adds cards to the open one.

import { Notice } from "../components/controls.js";
import { Modal } from "../components/dialogs.js";
import { html, useState } from "../components/html.js";
import { PathChooser, PathField } from "../components/path-field.js";
import { getFileName } from "../model/format.js";
import { addCards, createProject, getProjectName, openProject, quitApp, updateForm } from "../model/start.js";
import { state } from "../model/store.js";

// The value, the title and the description of each source of species.
const SPECIES_SOURCES = [
  ["none", "Nothing", "Name similar animals"],
  ["names", "A list of names", "Offered as you type"],
  ["examples", "Example photos", "A few of each species"],
  ["labels", "Last year's labels", "A table, or keywords"],
];

const handleSubmit = (action) => (event) => { event.preventDefault(); action(); };

/** Return the `value` and `onValue` props of the field `name` in the form `formName`. */
const bindField = (formName, name) => ({ value: state.start[formName][name], onValue: (value) => updateForm(formName, { [name]: value }) });

const TextField = ({ title, hint, value, onValue, ...attributes }) => html`
  <label class="form-field">
    <span>${title}</span>
    <input ...${attributes} maxlength="200" value=${value} onInput=${(event) => onValue(event.target.value)} />
    ${hint && html`<small>${hint}</small>`}
  </label>`;

const FormError = ({ formName }) => html`<p class="error form-error grow" role="alert">${state.start.errors[formName]}</p>`;

const CardFields = ({ formName }) => html`
  <div class="field-pair">
    <${PathField} title="The cards' directory" ...${bindField(formName, "photos")}
      hint="One card, or a directory with one inside it for each station. No photo is changed." />
    <${TextField} title="Station" placeholder="From the directories" hint="Give it for a single card." ...${bindField(formName, "station")} />
  </div>`;

function SourceFields() {
  const { source, names } = state.start.form;
  if (source === "examples") {
    return html`<${PathField} title="The examples" hint="A directory with one inside it for each species, or a .fieldshot file."
      filePattern=${/\.fieldshot$/i} ...${bindField("form", "support")} />`;
  }
  if (source === "labels") {
    return html`
      <${PathField} title="The directory of the labelled photos" ...${bindField("form", "labelledPhotos")} />
      <${PathField} title="Their labels" required=${false} filePattern=${/\.(csv|tsv|txt|jsonl?)$/i} ...${bindField("form", "labels")}
        hint="From Timelapse, camtrapR, Camtrap DP, COCO or fieldshot. Leave it blank to read the photos' keywords." />`;
  }
  return source === "names" && html`
    <label class="form-field">
      <span>The species that you expect, one on each line</span>
      <textarea rows="4" required value=${names} onInput=${(event) => updateForm("form", { names: event.target.value })} />
      <small>They only complete what you type. fieldshot learns each species when you first name it.</small>
    </label>`;
}

function NewProjectForm() {
  const { form, busyForm } = state.start;
  return html`
    <form class="card stacked" onSubmit=${handleSubmit(createProject)}>
      <h2>New project</h2>
      <${CardFields} formName="form" />
      <fieldset class="sources">
        <legend>What do you have to start from?</legend>
        ${SPECIES_SOURCES.map(([source, title, description]) => html`
          <label>
            <span><input type="radio" name="source" checked=${form.source === source} onChange=${() => updateForm("form", { source })} /> ${title}</span>
            <small>${description}</small>
          </label>`)}
      </fieldset>
      <${SourceFields} />
      <div class="field-pair">
        <${PathField} title="Save the project in" ...${bindField("form", "directory")} />
        <${TextField} title="Project name" required ...${bindField("form", "name")} value=${getProjectName()} />
      </div>
      <div class="row">
        <${FormError} formName="create" />
        <button class="primary" disabled=${Boolean(busyForm)}>${busyForm === "create" ? "Preparing…" : "Create the project"}</button>
      </div>
    </form>`;
}

function RecentProjects() {
  const { recentProjects, busyForm } = state.start;
  const [isChoosing, setIsChoosing] = useState(false);
  function handleClose(path) {
    setIsChoosing(false);
    if (path) openProject(path);
  }
  return html`
    <section class="card stacked">
      <h2>Recent projects</h2>
      ${!recentProjects.length && html`<p>The projects that you open will be listed here.</p>`}
      <div class="recent-projects">${recentProjects.map(({ path, exists }) => html`
        <button key=${path} title=${path} disabled=${Boolean(busyForm)} onClick=${() => openProject(path)}>
          <strong class="name">${getFileName(path)}${!exists && html` <small class="error">not found</small>`}</strong>
          <small class="name">${path}</small>
        </button>`)}
      </div>
      <div class="row"><button class="grow" onClick=${() => setIsChoosing(true)}>Open another…</button><button onClick=${quitApp}>Quit fieldshot</button></div>
      <${FormError} formName="open" />
      ${isChoosing && html`<${PathChooser} title="Open a project" initialPath=${state.start.form.directory} filePattern=${/./} onClose=${handleClose} />`}
    </section>`;
}

export function StartScreen() {
  if (state.start.hasQuit) return html`<${Notice} title="fieldshot has stopped">Every decision is saved. You can close this tab.<//>`;
  return html`
    <div class="start">
      <h1>Name the animals on your cards</h1>
      <p>fieldshot sets the empty frames aside and learns your species as you name them. Your photos stay on this computer.</p>
      <${NewProjectForm} />
      <${RecentProjects} />
    </div>`;
}

export const AddCardsDialog = () => html`
  <${Modal} title="Add cards" className="add-cards">
    <form class="stacked" onSubmit=${handleSubmit(addCards)}>
      <${CardFields} formName="cardsForm" />
      <div class="row"><${FormError} formName="cards" /><button class="primary" disabled=${Boolean(state.start.busyForm)}>Add the photos</button></div>
    </form>
  <//>`;
