// The rows of a folder of heatmaps. All are in the page, and the browser keeps their reviews.
const ROWS_AT_ONCE = 200;
const NEARLY_ALL = 0.9;
const byName = new Intl.Collator(undefined, { numeric: true }).compare;
const folded = (text) => text.normalize("NFKD").toLowerCase().replace(/\p{M}/gu, "");
// The number of tiles tells a slide from one that had its name in an earlier run.
const storedAs = (row) => JSON.stringify(["histocl", location.pathname, row.slide, row.tiles, row.task]);
const all = [...document.querySelector("#worklist tbody").rows].map(asRow);
const download = document.getElementById("download");
for (const row of all) row.review = JSON.parse(localStorage.getItem(storedAs(row)));

const source = {
  usualShow: "all",
  async fetch(choices, offset) {
    const [key, order] = (choices.sort || (choices.show === "queue" ? "priority ascending" : "")).split(" ");
    const found = filtered(choices);
    if (key) found.sort(comparing(key, order === "ascending" ? 1 : -1));
    return { rows: found.slice(offset, offset + ROWS_AT_ONCE), found: found.length, total: all.length };
  },
  async save(row, review) {
    const kept = { ...review, created: new Date().toISOString() };
    localStorage.setItem(storedAs(row), JSON.stringify(kept));
    row.review = kept;
    offerDownload();
  },
};

function filtered({ show, slide, answer, least, most, status }) {
  const [task, label] = answer ? JSON.parse(answer) : [];
  const name = folded(slide.trim());
  const confident = (share) => share !== null && share >= least / 100 && share <= (most || 100) / 100;
  return all.filter(
    (row) =>
      (show === "all" || (show === "reviewed") === Boolean(row.review)) &&
      (show !== "queue" || row.priority !== null) &&
      (row.search ??= folded(`${row.slide}\n${row.patient}`)).includes(name) &&
      (task === undefined || row.task === task) &&
      (label === undefined || row.answer === label) &&
      (!(least || most) || confident(row.confidence)) &&
      (!status || row.status === status),
  );
}

// Labels come before numbers, and rows without the key come last, in either direction.
function comparing(key, sign) {
  const value = (row) => (key === "review" ? row.review?.label : row[key]) ?? null;
  const kind = (row) => ["string", "number", "object"].indexOf(typeof value(row));
  return (a, b) => kind(a) - kind(b) || sign * (kind(a) ? value(a) - value(b) : byName(value(a), value(b)));
}

// The latest review of each slide and task. A review that moves a slide may replace another's.
function labelled() {
  const rows = all.filter((row) => row.review).sort((a, b) => byName(a.review.created, b.review.created));
  const latest = new Map(rows.map((row) => [JSON.stringify([row.slide, row.review.task]), row]));
  return [...latest.values()].filter((row) => row.review.label !== null);
}

function offerDownload() {
  const count = labelled().length;
  download.hidden = !count;
  download.textContent = `Download ${count} review${count === 1 ? "" : "s"}`;
}

// As histocl writes a cell: a would-be formula gets an apostrophe, which `learn` takes off.
function cell(text) {
  const harmless = /^([+\-/ ]+|[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)$/.test(text);
  return `"${(/^'*\s*[=+\-@]/.test(text) && !harmless ? "'" + text : text).replaceAll('"', '""')}"`;
}

// Slides that were picked for being hard would bias the track record. So unless nearly all of a
// task's were reviewed, only those of the random sample go into it.
download.onclick = () => {
  const rows = labelled();
  const isWhole = new Map();
  for (const task of new Set(rows.map((row) => row.task))) {
    const own = all.filter((row) => row.task === task && row.status !== "error");
    isWhole.set(task, own.filter((row) => row.review).length >= NEARLY_ALL * own.length);
  }
  const columns = {
    slide_id: (row) => row.slide,
    ...(rows.some((row) => row.patient) && { case_id: (row) => row.patient }),
    task: (row) => row.review.task,
    label: ({ review }) => (labelsOf.get(review.task)?.length ? review.label : Number(review.label).toExponential()),
    reviewer: (row) => row.review.by,
    reviewed: (row) => row.review.created,
    for_record: (row) => (row.sampled || isWhole.get(row.task) ? "yes" : "no"),
  };
  const lines = [Object.keys(columns), ...rows.map((row) => Object.values(columns).map((of) => cell(of(row))))];
  const file = new Blob(["\ufeff", lines.join("\n"), "\n"], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "reviews.csv" }).click();
};
offerDownload();
