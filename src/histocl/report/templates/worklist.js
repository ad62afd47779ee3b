// The list of rows from the `source`. The choices are kept in the address, so that they outlast
// a reload. A row that is reviewed keeps its place until they change.
const byId = (id) => document.getElementById(id);
const form = byId("filters");
const body = document.querySelector("#worklist tbody");
const headings = document.querySelectorAll("#worklist thead button");
const state = new URLSearchParams(location.hash.slice(1));
let listed = [];
let [found, asked] = [0, 0];

function asRow(element) {
  return { element, ...JSON.parse(element.dataset.keys) };
}

function reviewText({ review, taskNow, answer }) {
  if (!review) return "";
  if (review.label === null) return "cannot be judged";
  if (review.task !== taskNow) return `${review.task}: ${review.label}`;
  return review.label === answer ? "confirmed" : review.label;
}

function showReview(row) {
  const cell = row.element.querySelector(".review");
  cell.textContent = reviewText(row);
  cell.title = row.review ? `Reviewed by ${row.review.by}` : "";
}

// Add the next rows; or with `anew`, start again.
async function load(anew) {
  const choices = Object.fromEntries(new FormData(form));
  const [key, order] = choices.sort.split(" ");
  const kept = anew ? [] : listed;
  // Rows that were reviewed here may have left the source's list, or have moved in it.
  const moved = kept.filter((row) => row.reviewedHere && (choices.show !== "all" || key === "review"));
  const mine = ++asked;
  try {
    const idOf = (row) => (row.id ? JSON.stringify([row.id, row.task]) : row);
    const known = new Set(kept.map(idOf));
    let [offset, fresh, page] = [kept.length - moved.length, []];
    do {
      page = await source.fetch(choices, offset);
      fresh = page.rows.filter((row) => !known.has(idOf(row)));
      offset += page.rows.length;
    } while (page.rows.length && !fresh.length);
    if (mine !== asked) return;
    listed = [...kept, ...fresh];
    found = listed.length + Math.max(0, page.found - offset);
    form.elements.count.value = `${found} of ${page.total} rows`;
    for (const row of fresh) row.reviewedHere = false;
    fresh.forEach(showReview);
  } catch (error) {
    form.elements.count.value = error.message;
    return;
  }
  body.replaceChildren(...listed.map((row) => row.element));
  body.className = "picked";
  byId("more").hidden = found <= listed.length;
  for (const heading of headings) heading.parentNode.ariaSort = heading.value === key ? order : null;
  const chosen = Object.entries(choices).filter(([, value]) => value);
  history.replaceState(history.state, "", `#${new URLSearchParams(chosen)}`);
}

for (const field of form.querySelectorAll("[name]")) {
  const usual = field.name === "show" ? source.usualShow : "";
  field.value = state.get(field.name) ?? usual;
  if (field.selectedIndex < 0) field.value = usual; // a choice of an earlier run's page
}
for (const heading of headings) {
  heading.onclick = () => {
    const first = `${heading.value} ascending`;
    form.elements.sort.value = form.elements.sort.value === first ? `${heading.value} descending` : first;
    load(true);
  };
}
byId("more").onclick = () => load(false);
form.oninput = () => load(true);
form.onsubmit = (event) => event.preventDefault();
load(true);
