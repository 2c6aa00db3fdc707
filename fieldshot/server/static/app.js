// The entry point of the review app, which renders the whole page from the store after each change.

import { Notice } from "./components/controls.js";
import { HelpDialog, PreviewDialog, QuestionDialog } from "./components/dialogs.js";
import { Banners, Header } from "./components/header.js";
import { html } from "./components/html.js";
import { installInputListeners } from "./components/keyboard.js";
import { fetchJson, storeAccessKey } from "./model/client.js";
import { hasFormDrafts } from "./model/deliver.js";
import { synchronizeProject } from "./model/outbox.js";
import { addStateListener, readRoute, setState, state } from "./model/store.js";
import { BrowseScreen, handleBrowseKey } from "./screens/browse.js";
import { CheckScreen, handleCheckKey } from "./screens/check.js";
import { DeliverScreen } from "./screens/deliver.js";
import { GroupsScreen, handleGroupsKey } from "./screens/groups.js";
import { AddCardsDialog, StartScreen } from "./screens/start.js";
import { render } from "./vendor/preact.js";

const SCREENS = new Map([
  ["start", { Component: StartScreen }],
  ["groups", { Component: GroupsScreen, handleKey: handleGroupsKey }],
  ["check", { Component: CheckScreen, handleKey: handleCheckKey }],
  ["browse", { Component: BrowseScreen, handleKey: handleBrowseKey }],
  ["deliver", { Component: DeliverScreen }],
]);
const DIALOGS = { question: QuestionDialog, preview: PreviewDialog, help: HelpDialog, cards: AddCardsDialog };

function App() {
  const { server, route, dialog, toast } = state;
  const Screen = (server || route.screen === "start") && SCREENS.get(route.screen)?.Component;
  return html`
    <${Header} />
    <main key=${route.screen}>${Screen ? html`<${Screen} />` : html`<${Notice} title="Opening the project…" />`}</main>
    <${Banners} />
    <div id="toast" role="status" hidden=${!toast}>${toast}</div>
    ${dialog && html`<${DIALOGS[dialog.kind]} key=${dialog.resolve} ...${dialog} />`}`;
}

addStateListener(() => {
  const { project, server, route } = state;
  if (project === null ? route.screen !== "start" : server && !SCREENS.has(route.screen)) {
    history.replaceState(null, "", project ? (server.species.length ? "#check" : "#groups") : "#start");
    readRoute();
  }
  render(html`<${App} />`, document.getElementById("root"));
});
installInputListeners((event) => SCREENS.get(state.route.screen)?.handleKey?.(event));
addEventListener("hashchange", readRoute);
addEventListener("beforeunload", (event) => { if (state.outbox.length || hasFormDrafts()) event.preventDefault(); });
storeAccessKey();
readRoute();

const project = await fetchJson("/api/project");
setState({ project });
if (project) {
  document.title = `${project.name} · fieldshot`;
  synchronizeProject();
}
