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

// What goes wrong with a form is shown in that form, so that nothing typed is lost.
const PATIENCE_MS = 15_000;
const placeFor = (form) => form.querySelector(".form-error") ?? document.getElementById("refusal");
const wording = (name) => document.getElementById(`wording-${name}`).innerHTML;

function report(form, html) {
  placeFor(form).innerHTML = html;
  placeFor(form).scrollIntoView({ block: "nearest" });
}

on("htmx:beforeSend", "form", (form, { detail: { xhr } }) => {
  placeFor(form).replaceChildren();
  const isSave = form.hasAttribute("hx-post");
  const isUpload = form.querySelector("[type=file]");
  const waiting = isUpload ? null : setTimeout(() => report(form, wording("waiting")), PATIENCE_MS);
  xhr.addEventListener("error", () => report(form, wording(isSave ? "unsaved" : "unfiltered")));
  xhr.addEventListener("loadend", () => clearTimeout(waiting));
  xhr.addEventListener("load", () => {
    const isOurs = xhr.getResponseHeader("Content-Security-Policy"); // and not a proxy's own error page
    if (xhr.status < 400) placeFor(form).replaceChildren();
    else report(form, isOurs ? xhr.responseText : wording(isSave ? "unsaved" : "unfiltered"));
  });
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

// On a phone the navigation and the tabs are strips. scrollIntoView would also move the place where Tab starts.
for (const here of all(":is(.side nav, .tabs) > [aria-current]")) here.parentElement.scrollLeft = here.offsetLeft - 80;
