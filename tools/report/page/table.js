// Makes sortable tables. A column is {title, value(row), text(value, row)} and how to show it.

const FIRST_ROWS = 15;

const getter = (field) => (typeof field === "function" ? field : (row) => row[field]);

/** `full(row)` is for the pointer and for the filter, where the cell shows less. */
const nameColumn = (title, field, full = field) => ({
  title,
  value: getter(field),
  text: String,
  full: getter(full),
});
const numberColumn = (title, field, text = grouped) => ({
  title,
  value: getter(field),
  text,
  isNumber: true,
});
/** It is left out of a table in which no row has any. */
const optional = (column) => ({ ...column, isOptional: true });
/** The table starts in its order, and its cells have bars. */
const leading = (column) => ({ ...column, leads: true });
const timeColumn = (title, field) => numberColumn(title, field, duration);

function cellOf(column, row, largest) {
  const value = column.value(row);
  const text = value === null || value === undefined ? "–" : column.text(value, row);
  if (!column.isNumber) return el("td.name", { title: column.full(row) }, text);
  if (!column.leads) return el("td.number", text);
  return el("td.number.bar", { style: { "--fill": percent(value / (largest || 1)) } }, text);
}

/** Makes a row show `details()` beneath itself on a click. */
function makeOpenable(line, details) {
  const toggle = () => {
    line.ariaExpanded = line.ariaExpanded !== "true";
    if (line.ariaExpanded === "false") line.nextSibling.remove();
    else line.after(el("tr.opened", el("td", { colSpan: line.cells.length }, details())));
  };
  line.classList.add("opens");
  Object.assign(line, { tabIndex: 0, ariaExpanded: false, onclick: toggle });
  line.onkeydown = (event) => event.key === "Enter" && toggle();
}

/** Its `filter(text)` keeps the rows with that lower-case text in a name. */
function table(allColumns, rows, details) {
  const columns = allColumns.filter((column) => !column.isOptional || rows.some(column.value));
  const leader = columns.find((column) => column.leads);
  const largest = leader && most(rows.map((row) => leader.value(row) ?? 0));
  let [sorted, descending, showsAll, wanted] = [leader, true, false, ""];

  const compare = (one, other) => {
    const [a, b] = [sorted.value(one), sorted.value(other)];
    const order = sorted.isNumber ? (a ?? -1) - (b ?? -1) : (a ?? "").localeCompare(b ?? "");
    return descending ? -order : order;
  };
  const matches = (row) =>
    !wanted || columns.some((column) => column.full?.(row)?.toLowerCase().includes(wanted));
  const lineOf = (row) => {
    const line = el(
      "tr",
      columns.map((column) => cellOf(column, row, largest)),
    );
    if (details) makeOpenable(line, () => details(row));
    return line;
  };
  const draw = () => {
    const kept = rows.filter(matches);
    if (sorted) kept.sort(compare);
    fill(body, kept.slice(0, showsAll ? Infinity : FIRST_ROWS).map(lineOf));
    heads.forEach((head, index) => {
      head.ariaSort = columns[index] !== sorted ? null : descending ? "descending" : "ascending";
    });
    more.hidden = kept.length <= FIRST_ROWS;
    more.textContent = showsAll ? "Show fewer" : `Show all ${grouped(kept.length)}`;
  };
  const sortBy = (column) => {
    descending = column === sorted ? !descending : Boolean(column.isNumber);
    sorted = column;
    draw();
  };

  const heads = columns.map((column) =>
    el(
      column.isNumber ? "th.number" : "th",
      button(column.title, () => sortBy(column)),
    ),
  );
  const body = el("tbody");
  const more = el("button.more", { type: "button" });
  more.onclick = () => {
    showsAll = !showsAll;
    draw();
  };
  const whole = el("div", el("div.scroll", el("table", el("thead", el("tr", heads)), body)), more);
  whole.filter = (text) => {
    wanted = text;
    draw();
  };
  draw();
  return whole;
}

/** Says so if the summary's list at `path` is only the top of a longer one. */
function topNote(rows, path) {
  const isCut = rows.length >= data.top || cutFrom(path) > 0;
  return (
    isCut && note(`Only the top ${grouped(rows.length)} are here; optap summary --top N has more.`)
  );
}
