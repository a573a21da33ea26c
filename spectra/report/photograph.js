"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const { xs, ys, wavelengths } = data;
const COLOURS = ["#0072b2", "#d55e00", "#00815f", "#a8508a", "#8a6d00", "#333333"];
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const views = document.querySelectorAll(".view"), chart = document.getElementById("chart");
const points = [];

// Returns the function from a point to its values, which are stored as bytes between their least and greatest.
function unpacked(packed) {
  if (!packed) return () => wavelengths.map(() => 0);
  const bytes = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const codes = bytes(packed.codes), ranges = new DataView(bytes(packed.ranges).buffer);
  return ({ row, column }) => {
    const pixel = row * xs.length + column;
    const low = ranges.getFloat32(8 * pixel, true), high = ranges.getFloat32(8 * pixel + 4, true);
    return wavelengths.map((_, band) => low + (high - low) * codes[pixel * wavelengths.length + band] / 255);
  };
}
const meanAt = unpacked(data.mean), stdAt = unpacked(data.std);

const sum = (values) => values.reduce((total, value) => total + value, 0);
const clamp = (index, list) => Math.min(Math.max(index, 0), list.length - 1);
const nearest = (list, value) => list.reduce((best, own, at) => Math.abs(own - value) < Math.abs(list[best] - value) ? at : best, 0);
const isMasked = (point) => !Number.isFinite(sum(meanAt(point)) + sum(stdAt(point)));

function add(parent, tag, attributes = {}, text = "") {
  const element = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

function ticks(low, high, count) {
  const rough = (high - low) / count, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough), found = [];
  for (let at = Math.ceil(low / step); at * step <= high * (1 + 1e-9); at++) found.push(+(at * step).toPrecision(8));
  return found;
}

function drawChart() {
  const { width, height } = chart.getBoundingClientRect(), left = 56, right = width - 16, top = 10, bottom = height - 40;
  const curves = points.filter((point) => !isMasked(point)).map((point) => {
    const mean = meanAt(point), std = stdAt(point);
    const edge = (side) => mean.map((value, band) => Math.max(Math.min(0, value), value + side * data.interval * std[band]));
    return { colour: COLOURS[point.number], mean, lower: edge(-1), upper: edge(1) };
  });
  const most = 1.05 * Math.max(0, ...curves.flatMap((curve) => curve.upper)) || 1;
  const least = Math.min(0, ...curves.flatMap((curve) => curve.lower));
  const first = wavelengths[0], last = Math.max(wavelengths.at(-1), first + 1);
  const x = (nm) => left + (right - left) * (nm - first) / (last - first);
  const y = (value) => bottom - (bottom - top) * (value - least) / (most - least);
  const path = (values) => values.map((value, band) => `${x(wavelengths[band])},${y(value)}`);
  const label = (text, place) => add(chart, "text", { fill: "#56606b", "text-anchor": "middle", ...place }, text);
  chart.replaceChildren();
  for (const value of ticks(least, most, 6)) {
    add(chart, "line", { x1: left, x2: right, y1: y(value), y2: y(value), stroke: value ? "#e6eaee" : "#56606b" });
    label(value, { x: left - 6, y: y(value) + 4, "text-anchor": "end" });
  }
  for (const nm of ticks(first, last, width / 70)) label(nm, { x: x(nm), y: bottom + 17 });
  label("Wavelength (nm)", { x: (left + right) / 2, y: height - 4 });
  label(data.quantity, { transform: `translate(11 ${(top + bottom) / 2}) rotate(-90)` });
  for (const { colour, lower, upper } of curves)
    add(chart, "polygon", { points: [...path(upper), ...path(lower).reverse()].join(" "), fill: colour, opacity: 0.17 });
  for (const { colour, mean } of curves)
    add(chart, "polyline", { points: path(mean).join(" "), fill: "none", stroke: colour, "stroke-width": 2.2 });
}

function describe(point) {
  const place = `(${xs[point.column]}, ${ys[point.row]})`, total = sum(meanAt(point));
  if (isMasked(point)) return `${place}: masked`;
  const doubt = data.std && total > 0 ? ` ± ${Math.round(100 * data.interval * sum(stdAt(point)) / total)}%` : "";
  return `${place}: average ${(total / wavelengths.length).toPrecision(2)}${doubt}`;
}

function draw() {
  const list = document.getElementById("points");
  list.replaceChildren();
  document.querySelectorAll(".view .mark").forEach((mark) => mark.remove());
  for (const point of points) {
    const mark = (parent, place = "") =>
      add(parent, "span", { class: "mark", style: `background: ${COLOURS[point.number]}; ${place}` }, point.number + 1);
    const share = (pixel, size) => `${100 * (pixel + 0.5) / size}%`;
    for (const view of views) mark(view, `left: ${share(xs[point.column], data.width)}; top: ${share(ys[point.row], data.height)}`);
    const item = add(list, "li");
    mark(item);
    add(item, "span", {}, describe(point));
    add(item, "button", { type: "button", "aria-label": `Remove point ${point.number + 1}` }, "Remove").onclick = () => {
      points.splice(points.indexOf(point), 1);
      draw();
      (list.querySelector("button") ?? views[0]).focus({ preventScroll: true });
    };
  }
  drawChart();
}

// Once all the colours are in use, the oldest point makes room.
function choose({ row, column } = { row: ys.length >> 1, column: xs.length >> 1 }) {
  if (points.length === COLOURS.length) points.shift();
  points.push({ row, column, number: COLOURS.findIndex((_, number) => points.every((point) => point.number !== number)) });
}

let isUntouched = true;  // the first click takes the place of the point that the page opens with
for (const view of views) {
  view.onclick = (event) => {
    const box = view.getBoundingClientRect();
    if (isUntouched) points.pop();
    isUntouched = false;
    choose({
      row: nearest(ys, (event.clientY - box.top) / box.height * data.height - 0.5),
      column: nearest(xs, (event.clientX - box.left) / box.width * data.width - 0.5),
    });
    draw();
  };
  view.onkeydown = (event) => {
    const newest = points.at(-1), arrow = ARROWS[event.key], stride = event.shiftKey ? 10 : 1;
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (arrow && newest) {
      newest.column = clamp(newest.column + stride * arrow[0], xs);
      newest.row = clamp(newest.row + stride * arrow[1], ys);
    } else if (arrow || event.key === "Enter" || event.key === " ") choose(newest);
    else if (event.key === "Delete" || event.key === "Backspace") points.pop();
    else return;
    event.preventDefault();
    isUntouched = false;
    draw();
  };
}

document.getElementById("save").onclick = () => {
  const kinds = data.std ? { mean: meanAt, std: stdAt } : { mean: meanAt };
  const columns = [["wavelength (nm)", ...wavelengths], ...points.flatMap((point) => Object.entries(kinds).map(
    ([name, at]) => [`${name} at x=${xs[point.column]} y=${ys[point.row]}`, ...at(point).map((value) => value.toPrecision(3))]))];
  const text = columns[0].map((_, row) => columns.map((column) => column[row]).join(",") + "\n").join("");
  const link = document.createElement("a");
  link.href = "data:text/csv," + encodeURIComponent(text);
  link.download = "spectra.csv";
  link.click();
};

choose();
draw();
new ResizeObserver(drawChart).observe(chart);
