// Keeps the regions that the macro `live` writes up to date, and says so whenever the page is not.

const SLACK_MS = 10_000; // how late a refresh may be before the page says so
const STILL_PAGE_MS = 60_000; // the same for a page that does not refresh itself
const TIMEOUT_MS = 60_000;
const SETTLE_MS = 500; // after a tap or a scroll
const REST_PER_MS = 4; // a page that is slow to make is asked for less often
const PLACES = "a, button, input, select, textarea, summary, [tabindex], .tabs, #navigation";

const all = (selector) => [...document.querySelectorAll(selector)];
const notice = document.getElementById("stale");
const noticeHome = notice.parentElement;
const openDialog = () => document.querySelector("dialog[open], dialog:popover-open");
const isRefresh = (event) => event.detail.requestConfig?.elt.matches("[data-live]");

// A reading says when a region was last replaced: by this browser's clock, and in the server's words.
const newReading = (tookMs = 0) => ({
  at: Date.now(),
  askedAt: Date.now(),
  tookMs,
  asOf: document.getElementById("banners").dataset.asOf,
});
let latest = newReading();
const readings = new Map(all("[data-live]").map(({ id }) => [id, { ...latest }]));

// ---- When a refresh would take something from under the reader's hands ----

let isPressing = false;
let touchedAt = 0;
for (const type of ["pointerdown", "pointerup", "pointercancel", "contextmenu", "scroll"]) {
  const note = () => {
    if (type !== "scroll") isPressing = type === "pointerdown";
    touchedAt = Date.now();
  };
  document.addEventListener(type, note, { capture: true, passive: true });
}

// Returns the name of the sentence that explains the wait, or nothing if the region may be replaced.
function holdOn(region) {
  const selection = getSelection();
  if (region.contains(openDialog())) return "dialog";
  if (region.querySelector("[data-pick]:checked")) return "picked";
  if (!selection.isCollapsed && selection.containsNode(region, true)) return "selected";
  const isInUse = region.querySelector(".htmx-request, :is(input:not([type=checkbox]), select, textarea):focus");
  if (isInUse || isPressing || Date.now() - touchedAt < SETTLE_MS) return "old";
}

// ---- Refreshing, and saying when that has not happened ----

function refreshIfDue(region) {
  const reading = readings.get(region.id);
  const isDue = Date.now() - reading.askedAt >= Math.max(region.dataset.live * 1000, reading.tookMs * REST_PER_MS);
  if (!isDue || holdOn(region) || region.matches(".htmx-request")) return;
  reading.askedAt = Date.now();
  htmx.trigger(region, "refresh");
}

function staleness(region) {
  const { at, asOf, hasFailed } = readings.get(region.id);
  if (hasFailed) return { why: "failed", asOf };
  if (Date.now() - at > region.dataset.live * 1000 + SLACK_MS) return { why: holdOn(region) ?? "old", asOf };
}

function showStaleness() {
  const regions = all("[data-live]");
  const isOld = !regions.length && Date.now() - latest.at > STILL_PAGE_MS;
  const found = isOld ? { why: "still", asOf: latest.asOf } : regions.map(staleness).find(Boolean);
  const words = found ? notice.dataset[found.why].replace("{time}", found.asOf) : "";
  const home = openDialog() ?? noticeHome; // a modal dialog covers all that is outside it
  if (notice.parentElement !== home) home.append(notice);
  if (notice.firstElementChild.textContent !== words) notice.firstElementChild.textContent = words;
  notice.hidden = !found;
  notice.className = found?.why === "failed" ? "bad" : found?.why === "still" ? "neutral" : "warn";
  notice.lastElementChild.href = location.pathname + location.search;
}

function tick() {
  if (document.hidden) return;
  all("[data-live]").forEach(refreshIfDue);
  showStaleness();
}
setInterval(tick, 250);
document.addEventListener("visibilitychange", tick);

function noteFailure(event) {
  if (isRefresh(event)) readings.get(event.detail.requestConfig.elt.id).hasFailed = true;
}
document.addEventListener("htmx:sendError", noteFailure);
document.addEventListener("htmx:timeout", noteFailure);
document.addEventListener("htmx:configRequest", ({ detail }) => {
  if (detail.elt.matches("[data-live]")) detail.timeout = TIMEOUT_MS;
});

// ---- Keeping the reader's place: the focus, and how far each table, strip and the page are scrolled ----

// An element is known by what it does and by its row, so the focus never lands on another order's button.
function nameOf(element) {
  const given = ["id", "rel", "href", "popovertarget", "data-copy", "aria-label"].map((name) => element.getAttribute(name));
  const row = element.closest("tr, li")?.querySelector("a")?.getAttribute("href");
  return [element.tagName, given.find(Boolean) ?? element.textContent.trim(), row].join("\n");
}

// Returns a function that finds the element again, or the one that has replaced it.
function bookmark(element) {
  const name = nameOf(element);
  const namesakes = () => all(PLACES).filter((other) => nameOf(other) === name);
  const index = namesakes().indexOf(element);
  return () => (element.isConnected ? element : namesakes()[index]);
}

function keepPlace(id) {
  const scrolled = all(PLACES).filter((element) => element.scrollLeft);
  const offsets = scrolled.map((element) => [bookmark(element), element.scrollLeft]);
  const [focused, top] = [document.activeElement, scrollY];
  const findFocused = bookmark(focused);
  return () => {
    for (const [find, left] of offsets) find()?.scrollTo({ left });
    if (!focused.isConnected) (findFocused() ?? document.getElementById(id))?.focus({ preventScroll: true });
    if (scrollY !== top) scrollTo({ top });
  };
}

// A refresh or a filter is about to replace a region.
document.addEventListener("htmx:beforeSwap", (event) => {
  const { detail } = event;
  const region = detail.target;
  if (!region.matches(".region") || event.defaultPrevented) return;
  if (isRefresh(event)) {
    // A proxy's login page also comes with a 200.
    if (detail.isError || !detail.serverResponse.includes(`id="${region.id}"`)) {
      noteFailure(event);
      detail.shouldSwap = false;
    }
    detail.shouldSwap &&= !holdOn(region);
  } else if (detail.shouldSwap) {
    htmx.trigger(region, "htmx:abort"); // a refresh that is under way has the old filters
  }
  if (!detail.shouldSwap) return;
  const restorePlace = keepPlace(region.id);
  const tookMs = isRefresh(event) ? Math.min(Date.now() - readings.get(region.id).askedAt, TIMEOUT_MS) : 0;
  // This runs once htmx has swapped and the charts are back, and before the browser paints.
  queueMicrotask(() => {
    if (region.isConnected) return;
    readings.set(region.id, (latest = newReading(tookMs)));
    restorePlace();
    showStaleness();
  });
});
