// Renders the view that the address names, and refreshes it.

const MIN_REFRESH_MS = 2000;
const MAX_REFRESH_MS = 10_000;
const REFRESH_TO_LOAD_RATIO = 25; // a daemon that responds slowly is polled less often
const SEARCH_DEBOUNCE_MS = 150;
const THEME_STORAGE_KEY = "streamdet-theme";

const main = document.querySelector("main");
const errorBanner = document.getElementById("error-banner");
const statusLine = document.getElementById("status-line");
const darkSchemeQuery = matchMedia("(prefers-color-scheme: dark)");

// A view has `key`, `title`, an optional `selection`, and render(address), which returns nodes and figures.
let view = null;
let refreshTimer = null;
let refreshedAt = null;
let latestRequestNumber = 0;

async function loadView(address) {
  try {
    const report = IS_REPORT && (await loadReport());
    if (report?.stream_count === 1) return await loadSingleStreamReport(report, address);
    return await (address.stream || address.incident ? loadStreamView(address) : loadOverview(address));
  } catch (error) {
    if (!(error instanceof NotFoundError)) throw error;
    const card = renderCard("Nothing to show", element("p", `${error.message}.`), element(".row", renderChoice("All streams", {})));
    return { key: "not found", title: "", render: () => ({ nodes: card.cloneNode(true) }) };
  }
}

function renderView() {
  if (!view) return;
  const { nodes, figures } = view.render(getAddress());
  document.title = view.title ? `${view.title} · streamdet` : "streamdet";
  patchChildren(main, element("main", nodes));
  drawFigures(figures, setZoom);
}

async function refreshView() {
  const requestNumber = ++latestRequestNumber;
  const startTime = performance.now();
  let loadMs = 0;
  clearTimeout(refreshTimer);
  try {
    const loadedView = await loadView(getAddress());
    if (requestNumber !== latestRequestNumber) return;
    loadMs = performance.now() - startTime;
    if (loadedView.key !== view?.key) {
      main.replaceChildren();
      scrollTo(0, 0);
    }
    view = loadedView;
    refreshedAt = Date.now() / 1000;
    errorBanner.hidden = true;
    statusLine.textContent = IS_REPORT ? "report · times in UTC" : `live · ${formatTime(refreshedAt)} ${TIME_ZONE_NAME}`;
    if (!isDragging()) renderView();
  } catch (error) {
    if (requestNumber !== latestRequestNumber) return;
    showError(error);
  }
  if (!IS_REPORT) scheduleRefresh(clamp(REFRESH_TO_LOAD_RATIO * loadMs, MIN_REFRESH_MS, MAX_REFRESH_MS));
}

function showError(error) {
  const viewAge = refreshedAt ? ` This view is from ${formatTime(refreshedAt)}.` : "";
  errorBanner.textContent = IS_REPORT
    ? `This report cannot be shown: ${error.message}`
    : `The daemon does not answer (${error.message}).${viewAge}`;
  errorBanner.hidden = false;
  statusLine.textContent = "";
}

// A redraw would cancel a drag in a plot.
const isDragging = () => document.querySelector(".dragcover") !== null;

// Also discards the response to any pending request.
function scheduleRefresh(delayMs) {
  latestRequestNumber += 1;
  clearTimeout(refreshTimer);
  refreshTimer = setTimeout(() => (document.hidden ? scheduleRefresh(delayMs) : refreshView()), delayMs);
}

function setZoom(range) {
  const [from, to] = range?.map((position) => Number(position.toFixed(3))) ?? [];
  updateAddress({ ...view.selection, from, to });
  renderView();
  if (!IS_REPORT) scheduleRefresh(MIN_REFRESH_MS);
}

// Access to storage throws if the browser blocks it; the theme then lasts until a reload.
function getThemeStorage() {
  try {
    return localStorage;
  } catch {
    return null;
  }
}

function applyTheme(theme = getThemeStorage()?.getItem(THEME_STORAGE_KEY)) {
  document.documentElement.dataset.theme = theme ?? (darkSchemeQuery.matches ? "dark" : "light");
  renderView();
}

document.getElementById("theme").addEventListener("click", () => {
  const theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  getThemeStorage()?.setItem(THEME_STORAGE_KEY, theme);
  applyTheme(theme);
});
darkSchemeQuery.addEventListener("change", () => applyTheme());

main.addEventListener("click", ({ target }) => {
  if (target.dataset.zoom) setZoom(JSON.parse(target.dataset.zoom));
  if (target.dataset.copy) navigator.clipboard.writeText(target.dataset.copy).then(() => (target.textContent = "Copied"));
});
main.addEventListener("input", ({ target }) => {
  updateAddress({ search: target.value, skip: null, incident_skip: null, fault_skip: null });
  scheduleRefresh(SEARCH_DEBOUNCE_MS);
});
addEventListener("hashchange", () => {
  const searchBox = main.querySelector("input");
  if (searchBox) searchBox.value = getAddress().search ?? "";
  refreshView();
});
addEventListener("resize", renderView);
document.addEventListener("visibilitychange", () => document.hidden || refreshView());

applyTheme();
refreshView();
