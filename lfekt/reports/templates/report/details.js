// One student on every concept, and one concept for every student.
const CARDS = 60, MARKS = "● is a right answer and ○ a wrong one; a long break also lowers the line. The band shows where mastery is likely to lie now.";

function heading(name, facts) {
  return [
    el("a", { class: "back", href: "#" }, "‹ Back to the class"),
    el("div", { class: "heading" }, el("h2", { tabindex: -1 }, name), el("span", { class: "faint" }, facts.filter(Boolean).join(" · "))),
  ];
}

function levelTiles(cells) {
  const count = (level) => whole(atLevel(cells, level).length);
  return el("div", { class: "tiles" }, SHOWN_ORDER.map((level) => tile(count(level), levelChip(level))));
}

const cards = (cells, noun, about) => paged(weakestFirst(cells), CARDS, noun, el("div", { class: "cards" }), (cell) => card(cell, about(cell)));

function notStarted(items, what) {
  return items.length > 0 && el("details", {}, el("summary", {}, `${what}: ${whole(items.length)}`),
    el("div", { class: "chips" }, items.map((each) => link(each, { class: "chip" }))));
}

function suggestion([exercise, text, concept, chance, reason]) {
  return el("article", { class: "card" },
    el("div", { class: "line" }, el("h3", {}, /^\d+$/.test(exercise) ? `Exercise ${exercise}` : exercise), el("span", { class: "faint small" }, `${chance}% chance`)),
    text && el("p", {}, text),
    el("p", { class: "small" }, link(concepts[concept]), el("span", { class: "faint" }, ` · ${reason}`)));
}

function studentView(student, group) {
  const started = new Set(student.cells.map((cell) => cell.concept));
  return [
    heading(student.name, [student.class, `${percent(student.average)} on average`, counted(student.answers, "answer"), student.last && `the last on ${student.last}`]),
    levelTiles(student.cells),
    student.stuck > 0 && el("div", { class: "note" }, "More practice alone is not helping on these, so teach them again:",
      el("div", { class: "chips" }, weakestFirst(stuckIn(student.cells)).map((cell) => link(cell.concept, { class: "chip" })))),
    panel("What to set next", "New or due exercises on weak or fading concepts, with a fair chance of success.",
      student.next.length ? el("div", { class: "cards", id: "next" }, student.next.map(suggestion)) : el("p", { class: "empty" }, student.none)),
    panel("Concepts, weakest first", MARKS, cards(student.cells, "concept", (cell) => cell.concept),
      notStarted(group.concepts.filter((each) => !started.has(each.id)), "Concepts of the class that are not started")),
  ];
}

function conceptView(concept, group) {
  const cells = group.concepts.find((each) => each.id === concept)?.cells ?? [], started = new Set(cells.map((cell) => cell.student));
  return [
    heading(concept.name, [`${whole(cells.length)} of ${counted(group.students.length, "student")} started`, `${percent(mean(cells))} on average`]),
    concept.flagged.length > 0 && el("div", { class: "note" }, "These exercises may have a wrong key:",
      el("div", { class: "chips" }, concept.flagged.map((name) => el("span", { class: "chip" }, name)))),
    levelTiles(cells),
    panel("Students, weakest first", MARKS, cards(cells, "student", (cell) => cell.student),
      notStarted(group.students.filter((each) => !started.has(each)), "Students who have not started")),
  ];
}
