// Going through the listed rows, each with its viewer in a frame, and taking a verdict on each.
const labelsOf = new Map(JSON.parse(byId("choices").textContent));
const dialog = byId("review");
const reviewer = byId("reviewer");
let [current, frame, keys] = [undefined, undefined, new Map()];
// While it is busy, a key would judge a slide that is not yet on the screen.
const setBusy = (busy) => (dialog.ariaBusy = busy);

const make = (tag, properties, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};
const canOpen = (row) => row.viewer || (labelsOf.has(row.taskNow) && row.status !== "error");

function tell(text, failed = false) {
  byId("said").value = text;
  byId("said").className = failed ? "failed" : "";
}

function open(row) {
  current = row;
  if (!dialog.open) {
    history.pushState("review", "");
    dialog.showModal();
  }
  frame?.remove(); // a new frame adds nothing to the browser's history
  frame = row.viewer ? dialog.appendChild(make("iframe", { src: row.viewer, title: row.slide })) : undefined;
  setBusy(Boolean(frame));
  frame?.addEventListener("load", () => setBusy(false));
  byId("unmapped").textContent = frame ? "" : `${row.slide} has no map here. Judge it in your own viewer.`;
  byId("place").textContent = `${listed.indexOf(row) + 1} of ${found}`;
  tell(row.review ? `${row.review.by}: ${reviewText(row)}` : "");
  offerVerdicts(row);
  dialog.focus();
}

function offerVerdicts(row) {
  const [task, labels] = [row.taskNow, labelsOf.get(row.taskNow)];
  keys = new Map([["n", () => step(1)], ["p", () => step(-1)], ["escape", () => dialog.close()]]);
  keys.set("arrowright", keys.get("n")).set("arrowleft", keys.get("p"));
  const button = (text, key, label) => {
    const onclick = () => judge(label === null ? (row.review?.task ?? task) : task, label);
    if (key) keys.set(key.toLowerCase(), onclick);
    const ariaPressed = row.review?.task === task && row.review.label === label;
    return make("button", { onclick, ariaPressed }, `${text} `, key ? make("kbd", {}, key) : "");
  };
  const offered = [];
  if (labels?.includes(row.answer)) offered.push(button(`Confirm ${row.answer}`, "C", row.answer));
  labels?.forEach((label, place) => offered.push(button(label, place < 9 && `${place + 1}`, label)));
  if (labels?.length === 0) {
    const number = make("input", { type: "number", step: "any", required: true, ariaLabel: "The true value" });
    const onsubmit = (event) => (event.preventDefault(), judge(task, number.value));
    offered.push(make("form", { onsubmit }, number, " ", make("button", {}, "Save")));
  }
  if (labels) offered.push(button("Cannot be judged", "X", null));
  const others = [...labelsOf].flatMap(([other, own]) => (other === task ? [] : own.map((label) => [other, label])));
  if (others.length) {
    const options = others.map((pair) => new Option(pair.join(": ")));
    // A list changes under any key that is typed into it, so a choice there saves nothing yet.
    const save = make("button", { hidden: true, onclick: () => judge(...others[list.selectedIndex - 1]) }, "Save");
    const onchange = () => (save.hidden = !list.selectedIndex);
    const list = make("select", { onchange, ariaLabel: "Another task" }, new Option("Another task…"), ...options);
    offered.push(list, save);
  }
  byId("verdicts").replaceChildren(make("strong", {}, `${task ?? row.task}:`), ...offered);
}

async function judge(task, label) {
  const [row, by] = [current, reviewer.value.trim()];
  if (dialog.ariaBusy === "true") return;
  if (!by) {
    tell("Give your name first.", true);
    return reviewer.focus();
  }
  setBusy(true);
  try {
    await source.save(row, { task, label, by });
  } catch (error) {
    return tell(`Not saved. ${error.message}`, true);
  } finally {
    if (current === row) setBusy(false);
  }
  row.reviewedHere = true;
  showReview(row);
  if (current !== row) return;
  const saved = `Saved ${row.slide}: ${reviewText(row)}.`;
  if (await step(1)) return current.review || tell(saved);
  offerVerdicts(row);
  tell(`${saved} That was the last.`);
}

// Returns whether there was a row in that direction.
async function step(by) {
  const from = current;
  for (let place = listed.indexOf(from) + by; place >= 0; place += by) {
    if (place === listed.length && found > place) await load(false);
    if (current !== from || !listed[place]) break;
    if (canOpen(listed[place])) return open(listed[place]), true;
  }
  return false;
}

body.onclick = (event) => {
  const row = listed.find(({ element }) => element.contains(event.target));
  if (event.target.closest("a") && row && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    open(row);
  }
};
addEventListener("keydown", (event) => {
  if (!dialog.open || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target === reviewer && event.key === "Enter") dialog.focus();
  if (!event.target.matches("input, select")) keys.get(event.key.toLowerCase())?.();
});
addEventListener("message", ({ source: from, data }) => {
  if (frame && from === frame.contentWindow) keys.get(data.key.toLowerCase())?.();
});
addEventListener("popstate", () => dialog.close());
dialog.onclose = () => {
  frame?.remove();
  current.element.querySelector("a")?.focus();
  [current, frame] = [];
  if (history.state === "review") history.back();
};
byId("close").onclick = () => dialog.close();
byId("previous").onclick = () => step(-1);
byId("next").onclick = () => step(1);
reviewer.value = localStorage.getItem("histocl reviewer") ?? "";
reviewer.oninput = () => localStorage.setItem("histocl reviewer", reviewer.value);
