// One slide's viewer. OpenSeadragon's viewport is measured in the units of the tiles' corners.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const sections = document.querySelectorAll("section");
const switches = document.querySelectorAll("input[name=map]");
const [width, height] = data.size;
const COARSE_PIXELS = 2048;
const MOST_SQUARES = 20000; // more would be slow to draw, and are only a few pixels each
let map, strip, coarse, chosen, pointer;

const viewer = OpenSeadragon({
  id: "slide",
  drawer: "canvas", // WebGL may not read images from disk
  showNavigationControl: false,
  showNavigator: true,
  navigatorPosition: "BOTTOM_RIGHT",
  navigatorSizeRatio: 0.17,
  navigatorAutoFade: false,
  navigatorBackground: "#f4f4f4",
  navigatorOpacity: 1,
  maxZoomLevel: 1 / Math.min(data.side, data.mpp ? 100 / data.mpp : Infinity),
  animationTime: 0.5,
  zoomPerScroll: 1.4,
  gestureSettingsMouse: { clickToZoom: false, dblClickToZoom: true },
  tileSources: [{ width, tileSource: { type: "image", url: data.ground, buildPyramid: false } }],
});
const viewport = viewer.viewport;
const overlay = viewer.canvas.appendChild(document.createElement("canvas"));
overlay.className = "overlay";

function addPyramid({ size, shrink, piece, levels }) {
  const top = levels.length - 1;
  const pieces = levels.map((names) => new Set(names));
  viewer.addTiledImage({
    width: size[0] * shrink,
    tileSource: {
      width: size[0],
      height: size[1],
      tileSize: piece,
      maxLevel: top,
      getTileUrl: (level, x, y) => `zoom/${top - level}/${x}_${y}.jpg`,
      tileExists: (level, x, y) => pieces[top - level].has(`${x}_${y}`),
    },
  });
}

// The whole pixels of a tile, on a canvas with `zoom` pixels a unit whose corner is at `origin`.
function square(tile, zoom, origin) {
  const [x, y] = [data.x[tile] - origin.x, data.y[tile] - origin.y];
  const edges = [x, y, x + data.side, y + data.side].map((edge) => Math.round(edge * zoom));
  return [edges[0], edges[1], edges[2] - edges[0] || 1, edges[3] - edges[1] || 1];
}

function paint(pen, tiles, zoom, origin) {
  for (const tile of tiles) {
    const box = square(tile, zoom, origin);
    pen.fillStyle = data.colours[map.inks[tile]] ?? data.unread; // those come last, without ink
    pen.clearRect(...box); // where tiles overlap, the highest shows
    pen.fillRect(...box);
  }
}

// All of the map on one canvas, made when it is first needed.
function coarseMap() {
  if (!coarse) {
    const zoom = COARSE_PIXELS / Math.max(width, height);
    coarse = new OffscreenCanvas(Math.ceil(width * zoom), Math.ceil(height * zoom));
    paint(coarse.getContext("2d"), map.rising, zoom, { x: 0, y: 0 });
  }
  return coarse;
}

function tilesWithin({ x, y, width, height }) {
  const meets = (start, from, length) => start + data.side > from && start <= from + length;
  return map.rising.filter((tile) => meets(data.x[tile], x, width) && meets(data.y[tile], y, height));
}

function draw() {
  if (!viewer.world.getItemCount()) return;
  overlay.width = overlay.clientWidth * devicePixelRatio;
  overlay.height = overlay.clientHeight * devicePixelRatio;
  const pen = overlay.getContext("2d");
  const seen = viewport.getBounds(true);
  const zoom = overlay.width / seen.width;
  const tiles = tilesWithin(seen);
  pen.globalAlpha = byId("opacity").valueAsNumber;
  if (tiles.length > MOST_SQUARES) {
    pen.drawImage(coarseMap(), -seen.x * zoom, -seen.y * zoom, width * zoom, height * zoom);
  } else {
    paint(pen, tiles, zoom, seen);
  }
  pen.globalAlpha = 1;
  if (chosen !== undefined) drawChosen(pen, square(chosen, zoom, seen));
  drawRuler(seen.width / overlay.clientWidth);
  readPointed();
}

function readPointed() {
  const point = pointer && viewport.pointFromPixel(pointer, true);
  const tile = point && tilesWithin({ ...point, width: 0, height: 0 }).at(-1);
  const score = map.scores[tile]?.toFixed(2);
  byId("pointed").value = tile === undefined ? "" : score ? `This tile scores ${score}.` : "This tile was not read.";
}

// A page on disk would show the overlay's file as text, so it saves a packed copy in its place.
async function saveOverlay(event) {
  event.preventDefault();
  const script = Object.assign(document.createElement("script"), { src: data.overlayScript });
  await new Promise((loaded) => (document.head.appendChild(script).onload = loaded));
  const packed = new Blob([Uint8Array.from(atob(window.packedOverlay), (letter) => letter.charCodeAt())]);
  const file = await new Response(packed.stream().pipeThrough(new DecompressionStream("gzip"))).blob();
  const link = { href: URL.createObjectURL(file), download: event.target.download };
  Object.assign(document.createElement("a"), link).click();
}

// The chosen tile is left without colour, so that its cells can be read.
function drawChosen(pen, box) {
  pen.clearRect(...box);
  if (strip?.naturalHeight && !data.pyramid) {
    const side = strip.naturalHeight;
    pen.drawImage(strip, map.top.indexOf(chosen) * side, 0, side, side, ...box);
  }
  pen.lineWidth = 2 * devicePixelRatio;
  pen.strokeRect(...box);
}

function drawRuler(unitsPerPixel) {
  const most = 150 * unitsPerPixel * (data.mpp ?? 1);
  const power = 10 ** Math.floor(Math.log10(most));
  const length = power * ([5, 2].find((step) => step * power <= most) ?? 1);
  byId("ruler").style.width = `${(150 * length) / most}px`;
  byId("ruler").textContent =
    !data.mpp ? `${length} px` : length < 1000 ? `${length} µm` : `${length / 1000} mm`;
}

function choose(tile) {
  chosen = tile;
  for (const button of document.querySelectorAll(".tiles button")) {
    button.ariaPressed = Number(button.value) === tile;
  }
  draw();
}

function goTo(tile) {
  const side = data.side;
  choose(tile);
  viewport.fitBounds(new OpenSeadragon.Rect(data.x[tile] - side / 2, data.y[tile] - side / 2, 2 * side, 2 * side));
}

function show(number) {
  map = data.maps[number];
  map.rising ??= Uint32Array.from(data.x.keys()).sort((a, b) => (map.inks[a] ?? -1) - (map.inks[b] ?? -1));
  strip = sections[number].querySelector("img");
  coarse = undefined;
  switches[number].checked = true;
  sections.forEach((section, other) => (section.hidden = other !== number));
  history.replaceState(null, "", `#${number}`);
  choose(undefined);
}

for (const input of switches) input.onchange = () => show(Number(input.value));
for (const button of document.querySelectorAll(".tiles button")) {
  button.onclick = () => goTo(Number(button.value));
}
byId("opacity").oninput = draw;
byId("closer").onclick = () => viewport.zoomBy(2).applyConstraints();
byId("further").onclick = () => viewport.zoomBy(1 / 2).applyConstraints();
byId("whole").onclick = () => viewport.goHome();
viewer.canvas.addEventListener("pointermove", (event) => {
  pointer = new OpenSeadragon.Point(event.clientX, event.clientY);
  readPointed();
});
viewer.canvas.addEventListener("pointerleave", (event) => {
  if (event.pointerType === "mouse") pointer = undefined; // a finger leaves after every tap
  readPointed();
});
for (const link of data.overlayScript ? document.querySelectorAll(".overlay-link") : []) {
  link.onclick = saveOverlay;
}
viewer.addHandler("update-viewport", draw);
viewer.addHandler("open", () => {
  if (data.pyramid) addPyramid(data.pyramid);
  if (chosen !== undefined) goTo(chosen); // it was clicked while the picture was loading
});
// The overlay is drawn upright, so the keys that turn or mirror the slide are switched off.
viewer.addHandler("canvas-key", (event) => {
  event.preventDefaultAction = ["KeyR", "KeyF"].includes(event.originalEvent.code);
});
const asked = Number(location.hash.slice(1) || data.first);
show(asked in data.maps ? asked : data.first);
