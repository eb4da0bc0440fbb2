// Stores unsaved answers. localStorage has one entry for each draft, keyed by its content, so that no tab replaces or
// removes text that it has not shown. sessionStorage records which draft this tab is editing for each task.
const { project, worker } = document.body.dataset;
const keyPrefix = `draft ${JSON.stringify([project, worker])} `;

const getSessionKey = (path) => keyPrefix + path;
const getStorageKey = ({ path, values }) => keyPrefix + JSON.stringify({ path, values });

// Returns the worker's drafts in this project as { path, values, time }, newest first.
export function listDrafts() {
  return Object.entries(localStorage)
    .filter(([key]) => key.startsWith(keyPrefix))
    .map(([key, time]) => ({ ...JSON.parse(key.slice(keyPrefix.length)), time: Number(time) }))
    .sort((a, b) => b.time - a.time);
}

// Returns this tab's values for `path`: null if it has no unsaved changes, and undefined if it has not opened `path`.
function getTabValues(path) {
  const stored = sessionStorage.getItem(getSessionKey(path));
  return stored === null ? undefined : JSON.parse(stored);
}

export function selectDraft({ path, values }) {
  sessionStorage.setItem(getSessionKey(path), JSON.stringify(values));
}

export function removeDraft(draft) {
  localStorage.removeItem(getStorageKey(draft));
  if (isTabDraft(draft)) selectDraft({ path: draft.path, values: null });
}

export function isTabDraft({ path, values }) {
  return JSON.stringify(getTabValues(path)) === JSON.stringify(values);
}

// Replaces this tab's draft for `path`. `values` is null if there are no unsaved changes.
export function storeDraft(path, values) {
  const previousValues = getTabValues(path);
  if (previousValues) removeDraft({ path, values: previousValues });
  if (values) {
    localStorage.setItem(getStorageKey({ path, values }), Date.now());
    selectDraft({ path, values });
  }
}

// Returns this tab's draft for `path` or, in a new tab, the newest draft from any tab. Returns null if there is none.
export function loadDraft(path) {
  const legacyKey = `${worker} ${path}`; // Version 0.3 stored the summary's text under this key.
  if (localStorage.getItem(legacyKey)) storeDraft(path, { answer: localStorage.getItem(legacyKey) });
  localStorage.removeItem(legacyKey);

  const tabValues = getTabValues(path);
  if (tabValues !== undefined) return tabValues;
  const values = listDrafts().find((draft) => draft.path === path)?.values ?? null;
  if (values) selectDraft({ path, values });
  return values;
}
