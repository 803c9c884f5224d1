// Formats quantities as people read them.

/** Gives three digits of `amount`, in the first unit in which it is less than `step`. */
function scaled(amount, step, units) {
  let unit = 0;
  for (; amount >= step - 0.5 && unit + 1 < units.length; unit++) amount /= step;
  const decimals = unit === 0 || amount >= 99.95 ? 0 : amount < 9.995 ? 2 : 1;
  return `${amount.toFixed(decimals)} ${units[unit]}`;
}

const duration = (ns) => scaled(ns, 1000, ["ns", "µs", "ms", "s"]);
const byteSize = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const flopRate = (rate) => `${scaled(rate, 1000, ["", "k", "M", "G", "T", "P"])}FLOP/s`;
const grouped = (number) => number.toLocaleString("en-US");
const amount = (number) => grouped(Number(number.toPrecision(3)));
const percent = (share) => `${(share * 100).toFixed(1)}%`;
const counted = (number, noun) =>
  `${grouped(number)} ${noun}${number === 1 ? "" : /[sx]$/.test(noun) ? "es" : "s"}`;

/** Turns "2.00 ms" into "2 ms", for an axis. */
const trimmed = (quantity) => quantity.replace(/(\.\d*?)0+ /, "$1 ").replace(". ", " ");

const fileName = (path) => path.slice(path.lastIndexOf("/") + 1);

/** Gives text such as "train.py:12 (main)" for a row of the summary. */
function lineText({ file, line, function: name, code }, shown = fileName) {
  if (!file && !name) return "no source line";
  const place = `${shown(file)}${line ? `:${line}` : ""}${name ? ` (${name})` : ""}`;
  return code ? `${place}: ${code}` : place;
}
const fullLineText = (row) => lineText(row, String);

const COMMON_STARTS =
  /^(aten::|autograd::engine::evaluate_function: |void |at::native::|\(anonymous namespace\)::)+(?=.)/;

/** Leaves out folders and common prefixes, so that a name fits a narrow box. */
const shortLabel = (name) =>
  name.replace(COMMON_STARTS, "").replace(/ \([^ ]*\/([^/]*:\d+)\)$/, " ($1)");

/** Gives text such as "0-2, 5". */
function ranges(numbers) {
  const runs = [];
  for (const number of numbers) {
    if (runs.at(-1)?.[1] === number - 1) runs.at(-1)[1] = number;
    else runs.push([number, number]);
  }
  return runs.map(([first, last]) => (first === last ? first : `${first}-${last}`)).join(", ");
}

/** Returns a round distance, at which at most `count` ticks cover `extent`. */
function tickDistance(extent, count) {
  const rough = Math.max(extent / count, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  return [1, 2, 5, 10].find((factor) => factor * power >= rough) * power;
}
