// Draws the data that page.cc wrote. Text from the file only ever enters the page as text nodes.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const rootStyle = getComputedStyle(document.documentElement);
const color = (name) => rootStyle.getPropertyValue(`--${name}`).trim();
const count = (n) => n.toLocaleString("en-US");
const percent = (part, whole) => `${((100 * part) / whole).toFixed(1)}%`;

function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  const power = Math.min(Math.floor(Math.log2(bytes) / 10), 6);
  return `${(bytes / 1024 ** power).toFixed(2)} ${"KMGTPE"[power - 1]}iB`;
}

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function colored(name, className) {
  const node = element("span", className);
  node.style.background = color(name);
  return node;
}

function fillLegend(id, entries) {
  byId(id).replaceChildren(
    ...entries.map(([name, label]) => element("li", "", colored(name, "swatch"), label)));
}

// `describe` gets the pointer's place within `target`, and returns lines to show, or nothing.
function showTips(target, describe) {
  const tip = byId("tip");
  target.onpointerleave = () => (tip.hidden = true);
  target.onpointermove = target.onpointerdown = (event) => {
    const box = target.getBoundingClientRect();
    const lines = describe(event.clientX - box.left, event.clientY - box.top);
    tip.hidden = !lines;
    if (!lines) return;
    tip.textContent = lines.filter(Boolean).join("\n");
    tip.style.left = "0";
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
  };
}

// --- Summary ---

const number = (text) => element("td", "number", text);

// The call site, which opens to show the whole stack.
function stackCell(stack, fallback) {
  if (!stack || stack.frames.length === 1) return element("td", "", stack?.site ?? fallback);
  return element("td", "", element("details", "", element("summary", "", stack.site),
    element("ol", "", ...stack.frames.map((frame) => element("li", "", frame)))));
}

const NO_STACK = data.recordedHolder ? "no stack: the backward pass, or before stacks were recorded" : "not recorded";
const originCell = (block) => stackCell(block.stack, block.line ? `line ${block.line} of the trace` : NO_STACK);

function showFailure() {
  const { title, message, request, cures } = data.failure;
  byId("failure").hidden = false;
  byId("failure-title").textContent = title;
  byId("refusals").append(...data.refusals.map((text) => element("p", "", text)));
  byId("request").hidden = !request;
  if (request) byId("request-row").append(element("tr", "", number(size(request.bytes)), originCell(request)));
  byId("cures").before(byId("origins"));
  byId("cures").hidden = cures.length === 0;
  byId("cure-list").append(...cures.map(({ text, command }) =>
    element("li", "", text, command && element("pre", "", command))));
  byId("error").hidden = !message;
  byId("error").open = cures.length === 0;
  byId("message").textContent = message ?? "";
}

function showSummary() {
  document.title = `${data.name} - unfrag report`;
  byId("name").textContent = data.name;
  byId("verdict").textContent = data.verdict;
  const notices = [...data.warnings, ...(data.failure ? [] : data.refusals)];
  const notice = (text) => element("div", "notice", text);
  byId("notices").append(...notices.map(notice));
  if (data.overflow.length > 0) byId("summary").prepend(notice(data.overflow.join(" ")));
  for (const [name, value] of data.figures) {
    byId("figures").append(element("div", "", element("dt", "", name), element("dd", "", value)));
  }
  byId("setting").textContent =
    `${data.setting}.${data.simulated ? " unfrag's figures are simulated, not measured on a GPU." : ""}`;
  byId("description").append(...data.description.map((line) => element("p", "", line)));
}

// --- Memory over time ---

const periods = data.periods.map(([least, live, held, torch, grown, remapped, released, waits, overflowed, withHost, trims]) =>
  ({ least, live, held, torch, grown, remapped, released, waits, overflowed, withHost, trims }));
const overflows = periods.some((period) => period.overflowed);
const MARKS = [
  { key: "grown", label: "Grow", color: "stranded", tell: (n) => `Took ${size(n)} from the device` },
  { key: "remapped", label: "Remap", color: "moved", tell: (n) => `Moved ${size(n)} of free pages` },
  periods.some((period) => period.trims) &&
    { key: "trims", label: "Trim", color: "pinned", tell: (n) => `The program emptied the cache ${count(n)}×` },
  { key: "released", label: "Release", color: "others", tell: (n) => `Gave back ${size(n)}` },
  { key: "waits", label: "Wait", color: "pending", tell: (n) => `Waited ${count(n)}× for queued work` },
  overflows && { key: "overflowed", label: "Overflow", color: "host", tell: (n) => `Served ${size(n)} from host memory` },
].filter(Boolean);

function drawChart() {
  const svg = byId("chart");
  const add = (tag, attributes, text = "") => {
    const node = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.textContent = text;
  };
  const label = (x, y, anchor, text) => add("text", { x, y, "text-anchor": anchor }, text);
  const stroke = (d, name, more) => add("path", { d, fill: "none", stroke: color(name), ...more });

  const [left, top, bottom, markHeight] = [72, 20, 240, 16];
  const right = svg.getBoundingClientRect().width - 4;
  const axis = bottom + 6 + MARKS.length * markHeight;
  svg.replaceChildren();
  svg.setAttribute("height", axis + 20);

  let most = Math.max(1024, ...periods.map((p) => Math.max(p.withHost, p.torch)));
  const showCapacity = data.capacityBytes < 1.3 * most;
  if (showCapacity) most = Math.max(most, data.capacityBytes);
  const events = Math.max(data.events, 1);
  const xOfEvent = (event) => left + ((right - left) * Math.min(event, events)) / events;
  const x = (period) => xOfEvent(period * data.eventsPerPeriod).toFixed(1);
  const y = (bytes) => (bottom - ((bottom - top) * bytes) / most).toFixed(1);
  const steps = (key) => `M${left} ${y(periods[0][key])}` +
    periods.map((p, i) => `V${y(p[key])}H${x(i + 1)}`).join("");

  const gridBytes = 2 ** Math.ceil(Math.log2(most / 6));
  for (let bytes = 0; bytes <= most; bytes += gridBytes) {
    stroke(`M${left} ${y(bytes)}H${right}`, "rule");
    label(left - 8, +y(bytes) + 4, "end", size(bytes).replace(/\.?0+ (?=.i)/, " "));
  }
  for (const [key, name] of [["live", "swing"], ["least", "live"]]) {
    add("path", { d: `${steps(key)}V${bottom}H${left}Z`, fill: color(name), "data-series": key });
  }
  if (data.recordedHolder) {
    stroke(steps("torch"), "torch", { "stroke-width": 2, "data-series": "torch" });
  }
  if (overflows) stroke(steps("withHost"), "host", { "stroke-width": 2, "data-series": "withHost" });
  stroke(steps("held"), "held", { "stroke-width": 2, "data-series": "held" });
  if (showCapacity) {
    stroke(`M${left} ${y(data.capacityBytes)}H${right}`, "failure", { "stroke-dasharray": "6 4" });
  }

  MARKS.forEach((mark, row) => {
    const rowTop = bottom + 8 + row * markHeight;
    const ticks = periods.map((p, i) => (p[mark.key] ? `M${(+x(i) + +x(i + 1)) / 2} ${rowTop}v11` : ""));
    label(left - 8, rowTop + 10, "end", mark.label);
    stroke(`M${left} ${rowTop + 5.5}H${right}`, "rule");
    stroke(ticks.join(""), mark.color, { "stroke-width": 2, "data-series": mark.key });
  });

  const at = xOfEvent(data.moment.event);
  stroke(`M${at} ${top - 4}V${bottom}`, data.moment.failed ? "failure" : "faint", { "stroke-dasharray": "2 3" });
  label(at, top - 8, at > right - 30 ? "end" : "middle", data.moment.failed ? "failure" : "peak");
  label(left, axis + 14, "start", "start");
  label(right, axis + 14, "end", `${count(data.events)} events (allocations, frees, uses, trims and steps)`);

  fillLegend("time-legend", [
    ["live", "Live"],
    data.eventsPerPeriod > 1 && ["swing", "Live, in peaks too brief to draw apart"],
    ["held", "Held by unfrag"],
    overflows && ["host", "Held, with host memory"],
    data.recordedHolder && ["torch", `${data.recordedHolder} held, as recorded`],
    showCapacity && ["failure", "Capacity"],
  ].filter(Boolean));
  showTips(svg, (pointerX) => {
    const index = Math.floor((((pointerX - left) / (right - left)) * events) / data.eventsPerPeriod);
    const period = periods[index];
    return period && [
      `From event ${count(index * data.eventsPerPeriod + 1)}`,
      `Live: ${size(period.live)}`,
      `Held by unfrag: ${size(period.held)}`,
      period.withHost > period.held && `With host memory: ${size(period.withHost)}`,
      period.torch && `${data.recordedHolder} held: ${size(period.torch)}`,
      ...MARKS.map((mark) => period[mark.key] && mark.tell(period[mark.key])),
    ];
  });
}

// --- Maps of addresses ---

const STATES = {
  live: "Live", free: "Free", pending: "Freed, waiting on streams", asleep: "Asleep",
  unmapped: "No memory mapped",
};
const ROW_HEIGHT = 20;
const ROW_PITCH = 24;

const piecesOf = (lane) => lane.pieces.map(([offset, bytes, address, state, liveBytes, blocks, tag]) =>
  ({ offset, bytes, address, state, liveBytes, blocks, tag }));

function describePiece(piece, moved) {
  const what = piece.state === "mixed" || piece.blocks > 1
    ? `${count(piece.blocks)} small live blocks, ${size(piece.liveBytes)} within ${size(piece.bytes)}`
    : `${STATES[piece.state]}: ${size(piece.bytes)}`;
  return [what, `at ${piece.address}`, piece.tag, moved && "This chunk moves in the remap"];
}

// A lane wraps like text: addresses rise to the right, then down.
function drawLane(parent, lane, mostRows) {
  const unit = lane.chunkBytes || 2 ** 21;
  const units = Math.ceil(lane.bytes / unit);
  const rowBytes = Math.ceil(units / Math.min(mostRows, Math.ceil(units / 96))) * unit;
  const rows = Math.ceil(lane.bytes / rowBytes);
  const grain = lane.chunkBytes ? `, in chunks of ${size(lane.chunkBytes)}` : "";
  const canvas = element("canvas");
  parent.append(element("p", "note", `${lane.name}: ${size(lane.bytes)} of addresses${grain}`), canvas);

  const width = parent.clientWidth;
  const scale = width / rowBytes;
  canvas.width = width * devicePixelRatio;
  canvas.height = rows * ROW_PITCH * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  // `bytes` may be zero, for a line. The band runs from the share `from` of the row's height down.
  const band = (offset, bytes, fill, { from = 0, leastWidth = 0 } = {}) => {
    pen.fillStyle = fill;
    const end = Math.min(offset + bytes, lane.bytes);
    for (let row = Math.floor(offset / rowBytes); row < rows && row * rowBytes <= end; row++) {
      const start = Math.max(offset - row * rowBytes, 0);
      const length = (Math.min(end - row * rowBytes, rowBytes) - start) * scale;
      pen.fillRect(start * scale, row * ROW_PITCH + from * ROW_HEIGHT,
        Math.max(length, leastWidth), (1 - from) * ROW_HEIGHT);
    }
  };

  const pieces = piecesOf(lane);
  band(0, lane.bytes, color("unmapped"));
  for (const { offset, bytes, state } of pieces) band(offset, bytes, color(state === "mixed" ? "free" : state));
  for (const { offset, bytes, state, liveBytes } of pieces) {
    // Even a tiny live block shows, since it pins its chunk.
    if (liveBytes > 0) band(offset, liveBytes, color("live"), { leastWidth: 0.75 });
    if (state === "live" && bytes * scale > 4) band(offset, 0, "#ffffffb0", { leastWidth: 1 });
  }
  for (const offset of lane.moved) band(offset, unit, color("moved"), { from: 0.5, leastWidth: 1 });
  if (lane.chunkBytes * scale >= 4) {
    for (let offset = 0; offset < lane.bytes; offset += unit) band(offset, 0, "#0007", { from: 0.8, leastWidth: 1 });
  }
  for (const offset of lane.regions.slice(1)) band(offset, 0, color("ink"), { leastWidth: 1 });

  showTips(canvas, (x, y) => {
    const at = Math.floor(y / ROW_PITCH) * rowBytes + x / scale;
    const piece = pieces.find(({ offset, bytes }) => at >= offset && at < offset + bytes);
    return piece && describePiece(piece, lane.moved.some((offset) => at >= offset && at < offset + unit));
  });
}

function drawMap(id, lanes) {
  byId(id).replaceChildren();
  lanes.forEach((lane, index) => drawLane(byId(id), lane, index === 0 ? 6 : 2));
}

function stateLegend(lanes) {
  const present = new Set(lanes.flatMap((lane) => piecesOf(lane).map((piece) => piece.state)));
  return Object.entries(STATES).filter(([state]) => state === "live" || present.has(state));
}

// --- One moment ---

// The names are those of the out-of-memory error.
const USAGE = [
  ["live", "Live", "In use by the program."],
  ["rounding", "Rounding of live blocks", "The allocator gave more than was asked for."],
  ["pending", "Freed, waiting on streams", "Work that is still queued may touch it."],
  ["pinned", "Free, pinned by pools", "Kept in place for a CUDA graph or a registered pool."],
  ["stranded", "Free, inside part-used UNITs", "It cannot move, so only smaller blocks can use it."],
  ["idle", "Free, in idle UNITs", "Kept for the next request."],
  ["others", "Held by other processes and libraries", "The allocator cannot have it."],
  ["unclaimed", "Unclaimed, and free to take", "Nobody holds it."],
  ["beyond", "Unclaimed, but beyond the budget or headroom", "A limit keeps the allocator from it."],
];

function showMoment() {
  const { usage, lanes, blocks, origins, liveBlocks, liveOnHost, failed } = data.moment;
  const when = !data.hasHistory ? "in the snapshot" : failed ? "at the failure" : "at the peak";
  const unit = lanes.some((lane) => lane.chunkBytes) ? "chunk" : "segment";
  if (!failed) usage.unclaimed = usage.beyond = 0;  // With room, they would dwarf the rest.

  byId("moment-title").textContent = `Where the memory is ${when}${data.hasHistory ? ", in the replay" : ""}`;
  const total = Object.values(usage).reduce((sum, bytes) => sum + bytes);
  for (const [key, name, meaning] of USAGE.filter(([key]) => usage[key] > 0)) {
    byId("usage-bar").appendChild(colored(key)).style.width = `${(100 * usage[key]) / total}%`;
    byId("usage").append(element("tr", "", element("td", "", colored(key, "swatch"), name.replace("UNIT", unit)),
      number(size(usage[key])), number(percent(usage[key], total)),
      element("td", "note", meaning)));
  }
  byId("on-host").hidden = !liveOnHost;
  byId("on-host").textContent = `Another ${size(liveOnHost)} is live in host memory, where it has overflowed.`;
  byId("map-note").textContent = "Addresses run left to right and wrap like text. " + (unit === "chunk"
    ? "Physical memory is mapped in chunks, and a wholly free chunk can move to any address."
    : "Dark lines divide PyTorch's segments: a block cannot span two.") + " Point at anything for details.";
  fillLegend("map-legend", stateLegend(lanes));

  byId("holders-title").textContent = `What is live ${when}: ${count(liveBlocks)} blocks`;
  byId("origins").hidden = origins.length === 0;
  byId("origin-rows").append(...origins.map((origin) => element("tr", "",
    number(size(origin.bytes)), number(count(origin.blocks)), originCell(origin))));
  byId("block-rows").append(...blocks.map((block) => element("tr", "",
    number(size(block.bytes)), number(block.stream), originCell(block))));
}

function showRemap() {
  const { event, requestBytes, movedBytes, before, after } = data.remap;
  byId("remap").hidden = false;
  if (data.moment.failed) byId("holders").after(byId("remap"));  // The failure matters more.
  byId("remap-note").textContent =
    `At event ${count(event)} the program asks for ${size(requestBytes)} in one piece. unfrag maps ` +
    `${size(movedBytes)} of free chunks side by side at new addresses. No live block moves, and nothing is copied.`;
  fillLegend("remap-legend", [...stateLegend([...before, ...after]), ["moved", "The chunks that move"]]);
}

// Whatever depends on the page's width.
function draw() {
  if (periods.length > 0) drawChart();
  drawMap("map", data.moment.lanes);
  if (!data.remap) return;
  for (const side of ["before", "after"]) {
    drawMap(`map-${side}`, data.remap[side].filter((lane) => lane.moved.length > 0));
  }
}

byId("time").hidden = periods.length === 0;
showSummary();
if (data.failure) showFailure();
showMoment();
if (data.remap) showRemap();
draw();
addEventListener("resize", draw);
