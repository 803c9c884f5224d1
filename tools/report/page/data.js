// Reads the data that tools/report/document.cpp put in the page.

/** Spells out control characters and direction marks, with which a name could pass for another. */
function visible(_key, value) {
  if (typeof value !== "string") return value;
  return value.replace(
    // biome-ignore lint/suspicious/noControlCharactersInRegex: They are what it looks for.
    /[\x00-\x08\x0b-\x1f\x7f-\x9f\u200e\u200f\u2028-\u202e\u2066-\u2069]/g,
    (letter) => `\\u${letter.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

const data = JSON.parse(document.getElementById("data").textContent, visible);

/** This is the output of `optap summary --json`. */
const summary = data.summary.value;

/** Returns how many items were cut off the end of the summary's list at a path such as "job.ranks". */
const cutFrom = (path) => data.summary.cut_lists[path] ?? 0;

const stepCount = data.step_count;

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const most = (numbers) => numbers.reduce((top, number) => Math.max(top, number), 0);
const clamp = (number, low, high) => Math.min(Math.max(number, low), high);
