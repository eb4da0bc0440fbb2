import { isTabDraft, listDrafts, loadDraft, removeDraft, selectDraft, storeDraft } from "./drafts.js";
import { findCompletion, insertName } from "./names.js";

const HINT_DELAY_MS = 500;
const ARROW_SCROLL_PIXELS = { ArrowUp: -40, ArrowDown: 40, ArrowLeft: 0, ArrowRight: 0 };

const $ = (selector) => document.querySelector(selector);
const form = $("form");
const summary = $("#summary");
const error = $("#error");
const nameButtons = [...document.querySelectorAll("#names button")];
const draftPath = form?.dataset.draftPath;
let savedValues;
let hintTimer;
let isSaving = false;
let isFocusFromTab = false;

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

async function post(url, body) {
  const response = await fetch(url, { method: "POST", body: new URLSearchParams(body) }).catch(() => {
    throw new Error("The server does not answer. What you typed is kept: try again.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// On the score page, `revision` identifies the text that the score was chosen for.
function getFormValues() {
  const { answer, remark, revision } = form.elements;
  return { answer: answer.value, remark: remark?.value, revision: revision?.value };
}

function updateDraft() {
  const values = getFormValues();
  const isUnsaved = JSON.stringify(values) !== JSON.stringify(savedValues);
  storeDraft(draftPath, isUnsaved && (values.answer.trim() || values.remark) ? values : null);
  // A draft must not pass for the saved answer, nor hide one that came from another tab.
  if ($("#saved")) $("#saved").hidden = !isUnsaved;
}

function restoreDraft() {
  savedValues = getFormValues();
  const values = loadDraft(draftPath);
  if (!values) return;
  if (values.revision === savedValues.revision) form.elements.answer.value = values.answer;
  if (form.elements.remark) form.elements.remark.value = values.remark;
  updateDraft();
}

function renderDraft(draft) {
  const { answer, remark } = draft.values;
  const label = [/^\d$/.test(answer) ? `Rating ${answer}` : answer, remark].filter(Boolean).join(": ");
  const link = createElement("a", { href: draft.path, dir: "auto" }, label);
  const discardButton = createElement("button", {}, "Discard");
  link.addEventListener("click", () => selectDraft(draft));
  discardButton.addEventListener("click", () => {
    if (confirm("Discard this draft?")) removeDraft(draft);
    renderDraftList();
  });
  return createElement("li", {}, link, discardButton);
}

// Lists the drafts that are not in the form: those of other tabs, and those of tasks that are no longer offered.
function renderDraftList() {
  const drafts = listDrafts().filter((draft) => draft.path !== draftPath || !isTabDraft(draft));
  $("#drafts ul").replaceChildren(...drafts.map(renderDraft));
  $("#drafts").hidden = !drafts.length;
}

// Returns whether there is a hint that was not shown before.
async function showHints() {
  const answer = summary.value;
  const hints = await post(`${location.pathname}/hints`, { answer });
  if (answer !== summary.value) return false;
  const previousHints = [...$("#hints").children].map((item) => item.textContent);
  $("#hints").replaceChildren(...hints.map((hint) => createElement("li", {}, hint)));
  return hints.some((hint) => !previousHints.includes(hint));
}

function updateSummaryStatus() {
  const wordCount = summary.value.match(/\S+/g)?.length ?? 0;
  const completion = findCompletion(summary, nameButtons);
  $("#words").textContent = wordCount === 1 ? "1 word" : `${wordCount} words`;
  for (const button of nameButtons) button.classList.toggle("offered", button === completion?.button);
  error.textContent = "";
  clearTimeout(hintTimer);
  // Hints on an unfinished sentence would be noise.
  if (!wordCount || /[.!?]\s*$/.test(summary.value) || $("#hints").children.length) {
    hintTimer = setTimeout(() => showHints().catch(() => {}), HINT_DELAY_MS);
  }
}

function confirmSkip() {
  if (summary.defaultValue) return confirm("Replace your saved summary with “Cannot be summarized”?");
  return !summary.value.trim() || confirm("Discard what you typed, and mark the thread “Cannot be summarized”?");
}

async function submitForm(event) {
  event.preventDefault();
  const isSkip = event.submitter?.name === "skip";
  if (isSaving || (isSkip && !confirmSkip())) return;
  isSaving = true;
  clearTimeout(hintTimer);
  try {
    if (summary && !isSkip && (await showHints())) {
      $("#hints").scrollIntoView({ block: "nearest" });
      throw new Error("Fix this, or press Enter again to save it as it is.");
    }
    const submittedDraft = draftPath && { path: draftPath, values: getFormValues() };
    const { next } = await post(location.pathname, new FormData(form, event.submitter));
    if (submittedDraft) removeDraft(submittedDraft);
    location.assign(next);
  } catch (failure) {
    error.textContent = failure.message;
    isSaving = false;
  }
}

function scrollPage(direction) {
  // On a narrow screen, the form or its controls cover the bottom of the thread.
  const panel = summary ? form : $(".controls");
  const coveredHeight = panel?.offsetWidth > innerWidth * 0.8 ? panel.offsetHeight : 0;
  scrollBy(0, direction * 0.85 * (innerHeight - coveredHeight));
}

// Returns whether the key was handled, so that its default action must be prevented.
function handleKey(event) {
  const { key, target, shiftKey } = event;
  const isCharacter = key.length === 1 && !(event.ctrlKey || event.metaKey || event.altKey);
  const isTextField = target.matches("textarea, input:not([type=radio])");
  const radio = isCharacter && /\d/.test(key) && !isTextField && $(`[type=radio][value="${key}"]`);
  const completion = key === "Tab" && !shiftKey && target === summary && findCompletion(summary, nameButtons);
  if (key === "Tab") isFocusFromTab = true;

  if (radio) {
    isFocusFromTab = false;
    radio.focus({ preventScroll: true });
    radio.click();
  } else if (completion) {
    insertName(summary, completion.button);
  } else if (isCharacter && summary && target.matches(".actions button")) {
    // Tab had no name to complete and the writer types on. A space must not press the button.
    summary.focus();
    return false;
  } else if (key === "Enter" && shiftKey && form?.contains(target)) {
    return target !== summary;
  } else if (key === "Enter" && form && !target.matches("a, button, summary")) {
    if (!event.repeat && !shiftKey) form.requestSubmit();
  } else if (key === "PageDown" || key === "PageUp") {
    scrollPage(key === "PageDown" ? 1 : -1);
  } else if (key === "ArrowUp" && event.altKey) {
    $("#previous")?.click();
  } else if (key in ARROW_SCROLL_PIXELS && !event.altKey && target.matches("[type=radio]") && !isFocusFromTab) {
    scrollBy(0, ARROW_SCROLL_PIXELS[key]);
  } else {
    return false;
  }
  return true;
}

// The history entry keeps the fields through a reload, and the token stays out of the address bar.
function storeJoinFields() {
  history.replaceState({ name: $("#name").value, token: $("#token").value }, "", location.pathname);
}

function restoreJoinFields() {
  $("#name").value = history.state?.name ?? $("#name").value;
  $("#token").value = location.hash.slice(1) || history.state?.token || "";
  storeJoinFields();
}

form?.addEventListener("submit", submitForm);
document.addEventListener("pointerdown", () => (isFocusFromTab = false));
document.addEventListener("keydown", (event) => {
  if (event.key && !event.isComposing && handleKey(event)) event.preventDefault();
});
// A page from the back/forward cache has an outdated saved answer and version.
addEventListener("pageshow", (event) => event.persisted && location.reload());

if (draftPath) {
  restoreDraft();
  form.addEventListener("input", updateDraft);
}
if ($("#drafts")) renderDraftList();
if (summary) {
  summary.selectionStart = summary.value.length;
  updateSummaryStatus();
  summary.addEventListener("input", updateSummaryStatus);
  for (const button of nameButtons) button.addEventListener("click", () => insertName(summary, button));
}
if ($("#token")) {
  restoreJoinFields();
  form.addEventListener("input", storeJoinFields);
  addEventListener("hashchange", restoreJoinFields);
}
(summary ?? $("#name"))?.focus({ preventScroll: true });
