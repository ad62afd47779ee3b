// The rows of a server, which filters and sorts them, and keeps their reviews.
async function ask(address, options) {
  const response = await fetch(address, options).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.status === 401) throw new Error("The server has another token now. Reload the page.");
  if (!response.ok) throw new Error((await response.json()).detail);
  return response;
}

const source = {
  usualShow: "queue",
  async fetch({ answer, ...choices }, offset) {
    const given = Object.entries({ ...choices, offset }).filter(([, value]) => value);
    const parts = JSON.parse(answer || "[]").map((part) => ["answer", part]);
    const response = await ask(`rows?${new URLSearchParams([...given, ...parts])}`);
    const parsed = Object.assign(document.createElement("template"), { innerHTML: await response.text() });
    const [found, total] = ["Found", "Total"].map((name) => Number(response.headers.get(name)));
    return { rows: [...parsed.content.children].map(asRow), found, total };
  },
  async save(row, { task, label, by }) {
    const response = await ask(`api/cases/${row.id}/review`, {
      method: "PUT",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ task, label, reviewer: by }),
    });
    row.review = { task, label: (await response.json()).reviews.at(-1).label, by };
  },
};
