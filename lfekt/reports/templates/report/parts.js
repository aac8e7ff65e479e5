// The figures as objects, and the pieces that several views share.
const [TOO_EARLY, NEEDS_WORK, GETTING_THERE, SECURE] = [0, 1, 2, 3];
const LEVELS = ["Too early", "Needs work", "Getting there", "Secure"];
const SHOWN_ORDER = [NEEDS_WORK, GETTING_THERE, SECURE, TOO_EARLY];
const PRINTED = 500, LOW_AVERAGE = 50, FEWEST_ANSWERS = 5;

const mean = (cells) => (cells.length ? Math.round(cells.reduce((sum, cell) => sum + cell.mastery, 0) / cells.length) : null);
const atLevel = (cells, level) => cells.filter((cell) => cell.level === level);
const stuckIn = (cells) => cells.filter((cell) => cell.stuck);
const weakestFirst = (cells) => cells.toSorted((a, b) => b.stuck - a.stuck || a.mastery - b.mastery);
const byAverage = (a, b) => (a.average ?? 101) - (b.average ?? 101);

const concepts = figures.concepts.map((name, at) => ({ name, href: `#concept-${at}`, flagged: [] }));
for (const [exercise, places] of figures.flagged) for (const at of places) concepts[at].flagged.push(exercise);
const students = figures.students.map((given, at) => {
  const student = { ...given, href: `#student-${at}` };
  student.cells = given.cells.map((row) => {
    const cell = Object.fromEntries(figures.fields.map((field, place) => [field, row[place]]));
    return Object.assign(cell, { student, concept: concepts[cell.concept] });
  });
  student.average = mean(student.cells);
  student.stuck = stuckIn(student.cells).length;
  student.needsHelp = student.stuck > 0 || (student.answers >= FEWEST_ANSWERS && (student.average ?? 100) < LOW_AVERAGE);
  return student;
});

// A class's students, and the concepts that any of them has started, with their cells.
function classOf(name) {
  const inIt = (own) => name == null || (own ?? "") === name;
  const members = students.filter((student) => inIt(student.class));
  const cells = Map.groupBy(members.flatMap((student) => student.cells), (cell) => cell.concept);
  return {
    students: members,
    absent: figures.absent.filter(([, own]) => inIt(own)).map(([who]) => who),
    concepts: concepts.filter((each) => cells.has(each)).map((each) => ({ ...each, id: each, cells: cells.get(each), average: mean(cells.get(each)) })),
  };
}

const link = (item, attributes = {}) => el("a", { href: item.href, ...attributes }, item.name);
const levelChip = (level) => el("span", { class: `chip level${level}` }, LEVELS[level]);
const tile = (value, label) => el("div", { class: "tile" }, el("b", {}, value), label);
const panel = (title, note, ...body) => el("section", { class: "panel" }, el("h2", {}, title), el("p", {}, note), ...body);
const percent = (value) => (value == null ? "–" : `${value}%`);
const verb = (number, one, several) => `${whole(number)} ${number === 1 ? one : several}`;

// A list that shows so many of its items at a time. On paper it has them all, as does any node with `redraw`.
function paged(items, size, noun, list, draw) {
  const pages = pager(size, noun, () => list.redraw());
  list.redraw = (printing) => {
    pages.node.hidden = printing && items.length <= PRINTED;
    list.replaceChildren(...(pages.node.hidden ? items : pages.page(items)).map(draw));
  };
  list.redraw();
  return [list, el("div", { class: "controls" }, pages.node)];
}

function levelBar(cells, of) {
  const parts = SHOWN_ORDER.map((level) => [level, atLevel(cells, level).length]).filter(([, count]) => count);
  const label = parts.map(([level, count]) => `${LEVELS[level]}: ${count}`).join(", ");
  return el("div", { class: "split", role: "img", "aria-label": label, title: label },
    parts.map(([level, count]) => el("span", { class: `level${level}`, style: `flex: ${count}` })),
    of > cells.length && el("span", { style: `flex: ${of - cells.length}` }));
}

// Mastery after each answer on one concept, and where it stands now, with its interval.
function course(cell) {
  const [left, right, end] = [30, 268, 290], y = (value) => 96 - value * 0.9;
  const x = (at) => left + ((right - left) * at) / Math.max(cell.points.length, 8);
  const values = [cell.first, ...cell.points.map((point) => point >> 1)], skipped = cell.answers - cell.points.length;
  const mark = (point, at) =>
    svg("circle", { class: point % 2 ? "right" : "wrong", cx: x(at + 1), cy: y(point >> 1), r: cell.points.length > 30 ? 2 : 3 },
      svg("title", {}, `Answer ${skipped + at + 1}: ${point % 2 ? "right" : "wrong"}, then ${point >> 1}%`));
  const label = `From ${cell.first}% to ${cell.mastery}%: ${cell.points.map((point) => (point % 2 ? "right" : "wrong")).join(", ")}`;
  return svg("svg", { viewBox: "0 0 304 114", role: "img", "aria-label": label },
    [0, 50, 100].map((value) => [
      svg("line", { x1: left, x2: end + 8, y1: y(value), y2: y(value) }),
      svg("text", { x: left - 5, y: y(value) + 3, "text-anchor": "end" }, value),
    ]),
    svg("polyline", { points: values.map((value, at) => `${x(at)},${y(value)}`).join(" ") }),
    cell.points.map(mark),
    svg("line", { class: "range", x1: end, x2: end, y1: y(cell.low), y2: y(cell.high) }),
    svg("circle", { class: "now", cx: end, cy: y(cell.mastery), r: 3 }),
    svg("text", { x: left, y: 110 }, skipped ? `the last ${cell.points.length} answers` : "answer by answer"),
    svg("text", { x: end, y: 110, "text-anchor": "middle" }, "now"));
}

function card(cell, about) {
  return el("article", { class: "card" },
    el("div", { class: "line" }, el("h3", {}, link(about)), cell.stuck ? el("span", { class: "chip stuck" }, "Stuck") : levelChip(cell.level)),
    el("p", {}, el("b", {}, `${cell.mastery}%`), el("span", { class: "faint small" }, ` likely ${cell.low} to ${cell.high}%`)),
    el("p", { class: "faint small" }, `${whole(cell.right)} of ${whole(cell.answers)} right`, cell.idle > 0 && ` · not practised for ${counted(cell.idle, "day")}`),
    course(cell));
}
