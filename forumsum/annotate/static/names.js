// Completes speakers' names in the summary box.
const MIN_PREFIX_LENGTH = 2;
const WORD_END = /[\p{L}\p{N}_]['’]?$/u;

// Returns the length of the longest prefix of `name` that ends `text` and starts at a word boundary, or 0.
function getPrefixLength(text, name) {
  for (let length = Math.min(text.length, name.length); length >= MIN_PREFIX_LENGTH; length--) {
    const isPrefix = text.slice(-length).toLowerCase() === name.slice(0, length).toLowerCase();
    if (isPrefix && !WORD_END.test(text.slice(0, -length).slice(-3))) return length;
  }
  return 0;
}

// Returns { button, length } for the name that best continues the text before the caret, or null.
export function findCompletion(textarea, buttons) {
  const text = textarea.value.slice(0, textarea.selectionStart);
  const matches = buttons.map((button) => ({ button, length: getPrefixLength(text, button.textContent) }));
  const maxLength = Math.max(0, ...matches.map(({ length }) => length));
  const longestMatches = matches.filter(({ length }) => length === maxLength);
  const isComplete = longestMatches.some(({ button }) => button.textContent === text.slice(-maxLength));
  return maxLength && !isComplete ? longestMatches[0] : null;
}

// Inserts the name on `button` at the caret, replacing the part of it that is already typed.
export function insertName(textarea, button) {
  const name = button.textContent;
  const text = textarea.value.slice(0, textarea.selectionStart);
  const prefixLength = getPrefixLength(text, name);
  const separator = !prefixLength && /[^\s("“]/.test(text.slice(-1)) ? " " : "";
  textarea.focus();
  textarea.selectionStart -= prefixLength;
  // Unlike setRangeText, this can be undone with Ctrl-Z.
  document.execCommand("insertText", false, separator + name);
}
