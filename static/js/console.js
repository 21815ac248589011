// What makes the pages pleasant. Every link and form also works without it.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const on = (type, selector, handle) =>
  document.addEventListener(type, (event) => {
    const element = event.target.closest?.(selector);
    if (element) handle(element, event);
  });

// Dialogs are popovers in the markup, which needs no script. As modals they also keep the focus inside.
on("click", "[popovertarget]", (button, event) => {
  const dialog = document.getElementById(button.getAttribute("popovertarget"));
  event.preventDefault();
  if (dialog.open) dialog.close();
  else dialog.showModal();
});

// Copying. The clipboard API exists only on HTTPS and localhost.
let toastTimer;
on("click", "[data-copy]", async (button) => {
  if (navigator.clipboard) {
    await navigator.clipboard.writeText(button.dataset.copy);
  } else {
    const source = Object.assign(document.createElement("textarea"), { value: button.dataset.copy });
    button.after(source);
    source.select();
    document.execCommand("copy");
    source.remove();
  }
  const toast = document.getElementById("toast");
  toast.textContent = toast.dataset.copied;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.textContent = ""), 1500);
});

// Picking rows: one, a range with Shift, or the whole page.
let lastPicked;
on("click", "[data-pick], [data-pick-all]", (box, event) => {
  const boxes = all("[data-pick]");
  const ends = [boxes.indexOf(lastPicked), boxes.indexOf(box)].sort((a, b) => a - b);
  const range = event.shiftKey && ends[0] >= 0 ? boxes.slice(ends[0], ends[1] + 1) : [];
  for (const other of "pickAll" in box.dataset ? boxes : range) other.checked = box.checked;
  lastPicked = box;
  showPicked();
});

function showPicked() {
  const count = all("[data-pick]:checked").length;
  for (const label of all("[data-picked-count]")) label.textContent = count;
  for (const button of all("[data-needs-pick]")) button.disabled = !count;
}
document.addEventListener("htmx:load", showPicked);

// A filter that is not set stays out of the address.
on("htmx:configRequest", "form.filters[hx-get]", (_, { detail: { formData } }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

// An export takes the filters as they are typed, though the list may not have followed them yet.
on("click", "a[data-filtered]", (link) => {
  const url = new URL(link.href);
  for (const form of all("form.filters[hx-get]")) {
    for (const field of form.elements) url.searchParams.delete(field.name);
    for (const [name, value] of new FormData(form)) if (value) url.searchParams.append(name, value);
  }
  link.href = url;
});

// Live regions wait while nobody is looking, and while a refresh would take something from under the reader's hands.
const isRefresh = (event) => event.detail.requestConfig?.elt.matches("[data-live]");
const isBusy = (region) =>
  document.hidden ||
  document.querySelector("dialog[open], [data-pick]:checked") ||
  region.querySelector(":active, :focus-visible, details[open], .chart:hover") ||
  !getSelection().isCollapsed;

document.addEventListener("htmx:beforeRequest", (event) => {
  if (isRefresh(event) && isBusy(event.detail.elt)) event.preventDefault();
});

document.addEventListener("htmx:beforeSwap", (event) => {
  const { detail } = event;
  if (isRefresh(event)) {
    detail.shouldSwap &&= !isBusy(detail.target) && !document.querySelector("nav :is(:active, :focus-visible)");
  } else if (detail.isError) {
    // A refusal is shown in the form that caused it, so that nothing typed is lost.
    const place = detail.requestConfig.elt.querySelector(".form-error") ?? document.getElementById("refusal");
    if (detail.xhr.getResponseHeader("Content-Security-Policy")) place.innerHTML = detail.serverResponse;
    else document.getElementById("stale").hidden = false; // a proxy's own error page
  } else {
    document.getElementById("refusal").replaceChildren();
  }
});

document.addEventListener("htmx:afterRequest", (event) => {
  const unanswered = event.detail.xhr.status === 0;
  if (isRefresh(event) || unanswered) document.getElementById("stale").hidden = Boolean(event.detail.successful);
});

// Shortcuts: "/" searches, "?" lists them, and "g" with a letter goes to a page.
let isGoing = false;
document.addEventListener("keydown", (event) => {
  const typing = event.target.closest("input:not([type=checkbox]), textarea, select, dialog[open]");
  if (event.key === "Escape" && event.target.id === "search") event.target.blur();
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const keys = isGoing ? `g ${event.key}` : event.key;
  isGoing = keys === "g";
  const target = all("[data-keys]").find((element) => element.dataset.keys === keys);
  if (!target) return;
  event.preventDefault();
  if (target.matches("input")) target.select();
  else target.click();
});

// On a phone the navigation is a strip. scrollIntoView would also move the place where Tab starts.
const here = document.querySelector(".side [aria-current]");
if (here) here.parentElement.scrollLeft = here.offsetLeft - 80;
