"use strict";
// Names come from the user's log, so they only ever enter the page as text nodes or attribute values.
const STUDENTS_A_PAGE = 48, CONCEPTS_A_TABLE = 24, MOST_CELLS = 50000, CELLS_A_CARD = 60;
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeZone: "UTC" });
const NUMBER = new Intl.NumberFormat("en");
const byId = (id) => document.getElementById(id);
const figures = JSON.parse(byId("figures").textContent);
figures.concepts.forEach((concept, place) => { concept.place = place; });
figures.students.forEach((student, place) => { student.place = place; });
const page = { students: 0, concepts: 0 };

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const plural = (count, noun) => `${NUMBER.format(count)} ${noun}${count === 1 ? "" : "s"}`;

function cell(percent, enough, title) {
  if (percent === null) return html("td", {});
  const level = figures.levels.filter((least) => percent >= least).length;
  return html("td", { class: enough ? `level${level}` : "few", title }, percent);
}

function heatRow(student, concepts) {
  const cells = concepts.map(({ name, place }) => {
    const [percent, answers] = student.concepts[place] ?? [null, 0];
    return cell(percent, answers >= figures.enough, `${student.name}, ${name}: ${plural(answers, "answer")}`);
  });
  const name = html("th", { title: student.name }, html("a", { href: `#s${student.place}` }, student.name));
  const enough = Object.values(student.concepts).some(([, answers]) => answers >= figures.enough);
  return html("tr", {}, name, cell(student.average, enough, plural(student.answers, "answer")), ...cells);
}

function heatTable(students, concepts) {
  concepts.sort((a, b) => b.enough - a.enough || a.average - b.average);
  const heads = ["Average", ...concepts.map((concept) => concept.name)];
  const whole = concepts.map((concept) => cell(concept.average, concept.enough, concept.name));
  return html("table", { class: "heat" },
    html("thead", {}, html("tr", {}, html("th", {}), ...heads.map((title) => html("th", { title }, html("span", {}, title))))),
    html("tbody", {}, html("tr", { class: "whole" }, html("th", {}, "Whole class"), html("td", {}), ...whole),
      ...students.map((student) => heatRow(student, concepts))));
}

function chart(student) {
  // Points lie evenly by answers: on a calendar, a whole sitting would fall on one spot.
  const [first, last] = student.period ?? [1, student.answers], steps = student.curves[0].length - 1;
  const [left, right] = [30, 236];
  const x = (step) => (steps ? left + (right - left) * step / steps : right);
  const y = (percent) => 126 - percent * 1.2;
  const edges = [0, ...figures.levels, 100];
  const bands = ["#f2a077", "#fbeab4", "#92c1e3"].map((fill, level) => svg("rect", {
    x: left, width: right - left, y: y(edges[level + 1]), height: y(edges[level]) - y(edges[level + 1]), fill, opacity: 0.25,
  }));
  const scale = edges.map((edge) => svg("text", { x: left - 3, y: y(edge) + 3, "text-anchor": "end" }, `${edge}%`));
  const label = (value) => (student.period ? DATE.format(value) : `answer ${value}`);
  const lines = student.curves.map((curve, nth) => svg("g", { class: `curve${nth}` },
    svg("polyline", { class: `curve${nth}`, points: curve.map((percent, at) => `${x(at)},${y(percent)}`).join(" ") }),
    svg("circle", { cx: right, cy: y(curve.at(-1)), r: 2.2 })));
  return svg("svg", { viewBox: "0 0 240 142", role: "img", "aria-label": `Mastery of ${student.name} over time` },
    ...bands, ...scale, ...lines.reverse(),
    svg("text", { x: left, y: 139 }, steps ? label(first) : ""),
    svg("text", { x: right, y: 139, "text-anchor": "end" }, label(last)));
}

function card(student) {
  const head = html("h3", {}, student.name), attributes = { class: "card", id: `s${student.place}` };
  if (student.average === null) return html("div", attributes, head, html("p", {}, "No answer has a concept."));
  const review = student.review.map((place, nth) => {
    const [percent, answers] = student.concepts[place];
    const few = answers < figures.enough ? ", too few answers to tell" : "";
    return html("p", { class: `curve${nth + 1}` }, `${figures.concepts[place].name}: ${percent}%${few}`);
  });
  const [exercise, chance] = student.exercise ?? [];
  const advice = student.exercise ? `Try exercise ${exercise} next: ${chance}% chance of success.`
    : review.length ? "" : "Secure on all that is practised.";
  const average = html("p", { class: "curve0" }, `Average: ${student.average}% (${plural(student.answers, "answer")})`);
  return html("div", attributes, head, chart(student), average, ...review, html("p", {}, advice));
}

function matching(items, box) {
  const wanted = byId(box).value.trim().toLowerCase();
  return items.filter((item) => item.name.toLowerCase().includes(wanted));
}

function paged(items, id, size) {
  const first = page[id] * size, shown = items.slice(first, first + size), [back, text, on] = byId(id).children;
  const count = NUMBER.format(items.length);
  text.textContent = shown.length < items.length ? `${first + 1} to ${first + shown.length} of ${count} ${id}`
    : plural(items.length, id.slice(0, -1));
  back.hidden = on.hidden = shown.length === items.length;
  back.disabled = first === 0;
  on.disabled = first + size >= items.length;
  return shown;
}

function draw() {
  let students = matching(figures.students, "student"), concepts = matching(figures.concepts, "concept");
  const sign = { weakest: 1, strongest: -1, name: 0 }[byId("order").value];
  const score = (student) => (concepts.length === 1 ? student.concepts[concepts[0].place]?.[0] : student.average) ?? null;
  if (sign) students.sort((a, b) => (score(a) === null) - (score(b) === null) || sign * (score(a) - score(b)));
  const fits = students.length <= STUDENTS_A_PAGE && concepts.length <= CONCEPTS_A_TABLE;
  byId("paging").hidden = fits || students.length * (concepts.length + CELLS_A_CARD) > MOST_CELLS;
  const everything = byId("everything").checked && !byId("paging").hidden;
  students = paged(students, "students", everything ? students.length : STUDENTS_A_PAGE);
  concepts = paged(concepts, "concepts", everything ? concepts.length : CONCEPTS_A_TABLE);
  const tables = [];
  for (let first = 0; first < concepts.length; first += CONCEPTS_A_TABLE) {
    tables.push(heatTable(students, concepts.slice(first, first + CONCEPTS_A_TABLE)));
  }
  byId("heat").replaceChildren(...tables);
  byId("cards").replaceChildren(...students.map(card));
}

for (const id of ["student", "concept", "order", "everything"]) {
  byId(id).addEventListener("input", () => { page.students = page.concepts = 0; draw(); });
}
for (const id of Object.keys(page)) {
  const [back, , on] = byId(id).children;
  back.addEventListener("click", () => { page[id] -= 1; draw(); });
  on.addEventListener("click", () => { page[id] += 1; draw(); });
}
draw();
