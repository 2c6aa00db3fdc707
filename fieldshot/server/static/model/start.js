// The state of the start screen, and of the form that adds cards to the open project.

import { fetchJson } from "./client.js";
import { getFileName } from "./format.js";
import { addStateListener, closeDialog, setState, showToast, state, updateSlice } from "./store.js";

// Directories with these names say nothing about their photos.
const GENERIC_NAME_PATTERN = /^(dcim|\d{3}\w{5})$/i;

setState({
  start: {
    recentProjects: [],
    form: {
      photos: "", station: "", name: null, directory: "", source: "none", support: "", labelledPhotos: "", labels: "", names: "",
    },
    cardsForm: { photos: "", station: "" },
    busyForm: null, // "open", "create" or "cards" while its request is in progress
    errors: {}, // by the same keys
    hasQuit: false,
  },
});

let previousScreen = "";

const updateStart = (changes) => updateSlice("start", changes);

/** Merge `changes` into the form `name`, which is "form" or "cardsForm". */
export const updateForm = (name, changes) => updateStart({ [name]: { ...state.start[name], ...changes } });

/** Return the new project's name, which follows the photos' directory until the user types one. */
export function getProjectName() {
  const { name, photos } = state.start.form;
  const components = photos.replaceAll('"', "").split(/[\\/]/);
  return name ?? components.findLast((component) => component && !GENERIC_NAME_PATTERN.test(component))?.replace(":", "") ?? "";
}

/** Send one form's request, record its error, and resolve to whether it succeeded. */
async function submitForm(formName, path, body) {
  if (state.start.busyForm) return false;
  updateStart({ busyForm: formName, errors: {} });
  try {
    await fetchJson(path, {}, body);
    return true;
  } catch (error) {
    updateStart({ errors: { [formName]: error.message } });
    return false;
  } finally {
    updateStart({ busyForm: null });
  }
}

/** Load the page afresh, as a page belongs to one project. */
function showOpenProject() {
  history.replaceState(null, "", location.pathname);
  location.reload();
}

export async function openProject(path) {
  if (await submitForm("open", "/api/project/open", { path })) showOpenProject();
}

export async function createProject() {
  const { photos, station, directory, source, support, labelledPhotos, labels, names } = state.start.form;
  const sourceFields = {
    examples: { support },
    labels: { support: labelledPhotos, labels: labels.trim() || "keywords" },
    names: { expected_names: names.split("\n") },
  }[source];
  const body = { photos, station, directory, name: getProjectName(), ...sourceFields };
  if (await submitForm("create", "/api/project/create", body)) showOpenProject();
}

export async function addCards() {
  const { cardsForm } = state.start;
  if (!await submitForm("cards", "photos", cardsForm)) return;
  updateForm("cardsForm", { photos: "", station: "" });
  closeDialog();
  showToast(`Adding the photos in ${getFileName(cardsForm.photos) || cardsForm.photos}.`);
}

export async function quitApp() {
  if (state.outbox.length) showToast("Wait until your decisions have been saved.");
  else if (await submitForm("open", "/api/quit", {})) updateStart({ hasQuit: true });
}

async function loadStartView() {
  try {
    const { recent_projects: recentProjects, project_directory: directory } = await fetchJson("/api/start");
    updateStart({ recentProjects });
    if (!state.start.form.directory) updateForm("form", { directory });
  } catch (error) {
    updateStart({ errors: { open: error.message } });
  }
}

addStateListener(() => {
  if (state.route.screen === "start" && previousScreen !== "start") loadStartView();
  previousScreen = state.route.screen;
});
