// Inside the worklist, the keys for review belong to it.
if (parent !== window) {
  document.body.classList.add("framed");
  addEventListener("keydown", ({ key, repeat, ctrlKey, metaKey, altKey, target }) => {
    const moves = key.startsWith("Arrow") && target !== document.body;
    if (!(repeat || ctrlKey || metaKey || altKey || moves)) parent.postMessage({ key }, "*");
  });
}
