// Draws state.json. Whatever comes from there enters the page as a text node, never as markup.
"use strict";

const REFRESH_MS = 2000;
const SHORTEST_SPAN_S = 60;

const find = (selector) => document.querySelector(selector);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS(find("svg").namespaceURI, tag), attributes, children);

function scaled(value, base, units) {
  let step = 0;
  for (; value >= base && step < units.length - 1; ++step) value /= base;
  return `${Number(value.toFixed(value < 100 ? 1 : 0))}${units[step]}`;
}
const size = (bytes) => scaled(bytes, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]);
const rate = (bytes) => `${size(bytes)}/s`;
const perSecond = (requests) => `${scaled(requests, 1000, ["", "k", "M"])}/s`;
const duration = (seconds) => scaled(seconds * 1e6, 1000, [" µs", " ms", " s"]);
const percent = (fraction) => `${Number((100 * fraction).toFixed(1))}%`;
const hitRate = (hits, misses) => (hits + misses > 0 ? hits / (hits + misses) : null);

// The top of an axis, whose half is a round number too.
function decimalCeiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 4, 6, 8, 10].map((factor) => factor * power).find((top) => top >= value) ?? value;
}
const binaryCeiling = (value) => 2 ** Math.ceil(Math.log2(value));

// `series` are [name, class, values], with null for a gap.
function drawChart(id, times, series, format, topFor) {
  const picture = find(`#${id} svg`);
  const [left, right, top, bottom] = [72, picture.clientWidth - 4, 12, picture.clientHeight - 20];
  const end = times.at(-1);
  const span = Math.max(end - times[0], SHORTEST_SPAN_S);
  const most = topFor(Math.max(0, ...series.flatMap(([, , values]) => values)));
  const x = (time) => (right - ((end - time) / span) * (right - left)).toFixed(1);
  const y = (value) => bottom - (value / most) * (bottom - top);

  const axes = [0, most / 2, most].flatMap((value) => [
    svg("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
    svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, value ? format(value) : "0"),
  ]);
  for (const [time, anchor] of [[end - span, "start"], [end - span / 2, "middle"], [end, "end"]]) {
    const label = new Date(time * 1000).toLocaleTimeString([], { hourCycle: "h23" });
    axes.push(svg("text", { x: x(time), y: bottom + 16, "text-anchor": anchor }, label));
  }
  const lines = series.map(([, colour, values]) => {
    // "h0" makes a dot of a point that has no neighbour.
    const steps = values.map((value, i) =>
      value === null ? "" : `${(values[i - 1] ?? null) === null ? "M" : "L"}${x(times[i])} ${y(value).toFixed(1)}h0`);
    return svg("path", { class: colour, d: steps.join("") });
  });
  picture.replaceChildren(...axes, ...lines);
  find(`#${id} .legend`).replaceChildren(...series.map(([name, colour, values]) =>
    html("span", { class: colour }, `● ${name} ${values.at(-1) === null ? "–" : format(values.at(-1))}`)));
}

function showCharts(history) {
  const times = history.time_s;
  const of = (figure, ...kinds) => kinds.map((kind) => [kind, kind, history[kind][figure]]);
  drawChart("throughput", times, of("bytes_per_s", "read", "write"), rate,
    (most) => binaryCeiling(Math.max(most, 2 ** 20)));
  drawChart("latency", times, of("p99_s", "read", "write", "metadata"), duration,
    (most) => decimalCeiling(Math.max(most, 1e-3)));
  drawChart("requests", times, of("requests_per_s", "read", "write", "metadata"), perSecond,
    (most) => decimalCeiling(Math.max(most, 10)));
  const rates = history.cache_hits.map((hits, i) => hitRate(hits, history.cache_misses[i]));
  drawChart("hits", times, [["hits", "read", rates]], percent, () => 1);
}

function showTile(id, figure, detail, tone, fraction) {
  Object.assign(find(`#${id} strong`), { textContent: figure, className: tone });
  find(`#${id} p`).textContent = detail;
  const bar = find(`#${id} progress`);
  if (bar) Object.assign(bar, { hidden: fraction === undefined, value: fraction ?? 0 });
}

// The cluster says only what is left, so progress counts from the most that this page has seen.
let mostBytesLeft = 0;

function showRecovery({ recovery, chains }) {
  mostBytesLeft = recovery.chains_left > 0 ? Math.max(mostBytesLeft, recovery.bytes_left) : 0;
  if (recovery.chains_left === 0 && recovery.degraded_chains === 0) {
    return showTile("recovery", "Nothing to do", `${count(chains - recovery.lost_chains, "chain")} in sync`, "");
  }
  const states = ["degraded", "syncing", "stuck"].filter((state) => recovery[`${state}_chains`] > 0);
  const detail = states.map((state) => `${recovery[`${state}_chains`]} ${state}`).join(", ") || "rebalancing";
  showTile("recovery", `${size(recovery.bytes_left)} left`, `Of ${count(chains, "chain")}: ${detail}`,
    recovery.degraded_chains > 0 ? "warn" : "", 1 - (recovery.bytes_left / mostBytesLeft || 0));
}

function showTiles(status, history) {
  const used = status.used_bytes / status.capacity_bytes || 0;
  showTile("capacity", `${percent(used)} used`,
    `${size(status.used_bytes)} of ${size(status.capacity_bytes)}, with ${count(status.replicas, "replica")}`,
    used > 0.85 ? "warn" : "", used);

  const up = status.nodes.filter((node) => node.state === "up");
  const working = up.flatMap((node) => node.disk_usage).filter((disk) => !disk.fault).length;
  const disks = status.nodes.flatMap((node) => node.disk_usage).length;
  showTile("servers", `${up.length} of ${status.nodes.length} up`, `${working} of ${count(disks, "disk")} working`,
    up.length < status.nodes.length || working < disks ? "bad" : "");

  showRecovery(status);

  const [hits, misses] = [sum(history.cache_hits), sum(history.cache_misses)];
  const minutes = count(Math.ceil((history.time_s.at(-1) - history.time_s[0] + 1) / 60), "minute");
  showTile("cache", hits + misses > 0 ? percent(hitRate(hits, misses)) : "–",
    `${count(hits + misses, "lookup")} in ${minutes}`, "");
}

function diskRow(disk) {
  return html("div", { class: "disk" },
    html("progress", { max: 1, value: disk.used_bytes / disk.capacity_bytes || 0 }),
    html("span", {}, `${size(disk.used_bytes)} of ${size(disk.capacity_bytes)}`),
    html("span", { class: disk.fault ? "name bad" : "name faint" },
      disk.fault ? `${disk.path} (${disk.fault})` : disk.path));
}

function nodeRow(node, load) {
  const isStorage = node.role === "storage";
  const moved = (kind) => html("td", { class: "number" }, isStorage && load ? rate(load[kind].bytes_per_s) : "–");
  return html("tr", {},
    html("td", {}, String(node.id)),
    html("td", {}, node.manager ? "meta, manager" : node.role),
    html("td", { class: node.state === "up" ? "good" : "bad" },
      node.duty === "active" ? node.state : `${node.state}, ${node.duty}`),
    html("td", {}, node.address),
    html("td", { class: "name" }, node.rack || "–"),
    html("td", {}, node.requires_tls ? "TLS" : node.transport.toUpperCase()),
    moved("read"), moved("write"),
    html("td", {}, ...node.disk_usage.map(diskRow)));
}

function showHealth(verdict, tone, problems, notes = []) {
  Object.assign(find("#health"), { textContent: verdict, className: `badge ${tone}` });
  document.title = `SpateFS: ${verdict}`;
  find("#problems").replaceChildren(
    ...problems.map((problem) => html("li", { class: tone }, problem)),
    ...notes.map((note) => html("li", { class: "faint" }, note)));
}

function showOutage(verdict, cause) {
  showHealth(verdict, "bad", [cause], ["The figures below are the last that are known."]);
  find("main").classList.add("stale");
}

function show({ error, status, activity, history }) {
  if (status) {
    const { unwritable_chains, lost_chains, damaged_chunks } = status.recovery;
    const tone = unwritable_chains + lost_chains + damaged_chunks > 0 ? "bad" : "warn";
    showHealth(status.healthy ? "Healthy" : "Not healthy", status.healthy ? "good" : tone, status.problems, status.notes);
    find("main").classList.remove("stale");
    find("#cluster").textContent = `Cluster ${status.cluster}`;
    showTiles(status, history);
    showCharts(history);
    const loads = new Map(activity.nodes.map((node) => [node.id, node]));
    find("#nodes").replaceChildren(...status.nodes.map((node) => nodeRow(node, loads.get(node.id))));
  }
  if (error) showOutage("No manager", error);
}

async function refresh() {
  const state = await fetch("state.json", { signal: AbortSignal.timeout(2 * REFRESH_MS) })
    .then((response) => response.json())
    .catch(() => null);
  setTimeout(refresh, REFRESH_MS);
  if (state) show(state);
  else showOutage("No answer", "The meta server that serves this page does not answer.");
}

refresh();
