// A class at a glance: who needs help, which concepts do, and everyone on everything.
const LISTED = 6, CHIPS = 3, ROWS = 20, COLUMNS = 24;

function helpRow(student) {
  const weak = weakestFirst(student.cells).filter((cell) => cell.level === NEEDS_WORK || cell.mastery < LOW_AVERAGE);
  return el("li", {},
    el("div", { class: "line" }, link(student), el("span", { class: "faint small" }, student.stuck > 0 && `stuck on ${whole(student.stuck)} · `, `${percent(student.average)} on average`)),
    el("div", { class: "chips" },
      weak.slice(0, CHIPS).map((cell) => el("span", { class: cell.stuck ? "chip stuck" : "chip" }, cell.concept.name)),
      weak.length > CHIPS && el("span", { class: "faint small" }, `and ${whole(weak.length - CHIPS)} more`)));
}

function conceptRow(concept, size) {
  const [needy, early] = [NEEDS_WORK, TOO_EARLY].map((level) => atLevel(concept.cells, level).length);
  const facts = [`${whole(concept.cells.length)} of ${counted(size, "student")} started`];
  if (needy) facts.push(verb(needy, "needs work", "need work"));
  if (concept.id.flagged.length) facts.push(`${counted(concept.id.flagged.length, "key")} to check`);
  if (early) facts.push(`${whole(early)} too early`);
  return el("li", {},
    el("div", { class: "line" }, link(concept), el("span", { class: "faint small" }, `${concept.average}% on average`)),
    levelBar(concept.cells, size),
    el("div", { class: "faint small" }, facts.join(" · ")));
}

function gridCell(cell) {
  if (!cell) return el("td");
  const title = `${cell.concept.name}: ${cell.mastery}%, ${cell.stuck ? "stuck" : LEVELS[cell.level].toLowerCase()}, ${cell.right} of ${cell.answers} right`;
  // After a single quiz every cell is too early, and a tint still shows the weak ones.
  const tint = cell.level === TOO_EARLY && `background-color: rgb(169 58 30 / ${Math.max(0, 60 - cell.mastery) / 160})`;
  return el("td", { class: `level${cell.level}${cell.stuck ? " stuck" : ""}`, title, style: tint }, cell.mastery);
}

function grid(group) {
  const orders = { "Weakest first": byAverage, "Strongest first": (a, b) => (b.average ?? -1) - (a.average ?? -1), "By name": () => 0 };
  const rows = pager(ROWS, "student", () => draw()), columns = pager(COLUMNS, "concept", () => draw());
  const changed = () => { rows.reset(); columns.reset(); draw(); };
  const box = (label) => el("input", { type: "search", placeholder: label, "aria-label": label, oninput: changed });
  const who = box("Find a student"), what = box("Find a concept"), table = el("div", { class: "grid" });
  const order = el("select", { "aria-label": "Order of students", onchange: changed }, Object.keys(orders).map((name) => el("option", {}, name)));

  function draw(printing = false) {
    const found = search(group.students, who.value, (each) => each.name).toSorted(orders[order.value]);
    const shown = rows.page(found), across = columns.page(search(group.concepts, what.value, (each) => each.name));
    const row = (student) => {
      const cells = new Map(student.cells.map((cell) => [cell.concept, cell]));
      return el("tr", {}, el("th", { scope: "row" }, link(student, { title: student.name })),
        el("td", { class: "mean" }, student.average ?? "–"), across.map((concept) => gridCell(cells.get(concept.id))));
    };
    const all = printing && found.length <= PRINTED;
    rows.node.hidden = all;
    table.replaceChildren(!shown.length || !across.length
      ? el("p", { class: "empty" }, `No ${shown.length ? "concept" : "student"} matches.`)
      : el("table", { style: `--columns: ${across.length}` },
        el("thead", {}, el("tr", {}, el("th", {}, "Student"), el("th", {}, "Average"), across.map((each) => el("th", { scope: "col" }, link(each, { title: each.name }))))),
        el("tbody", {}, (all ? found : shown).map(row))));
  }
  draw();
  table.redraw = draw;
  return panel("Students by concepts", "Mastery in percent. Underlined is stuck, and a blank is not started.",
    el("div", { class: "controls" }, who, what, order, el("span", { class: "chips" }, SHOWN_ORDER.map(levelChip))),
    table, el("div", { class: "controls" }, rows.node, columns.node));
}

function overview(group) {
  const size = group.students.length, cells = group.students.flatMap((student) => student.cells);
  const needy = group.students.filter((student) => student.needsHelp).toSorted((a, b) => b.stuck - a.stuck || byAverage(a, b));
  const stuck = needy.filter((student) => student.stuck).length, answers = group.students.reduce((sum, each) => sum + each.answers, 0);
  const rough = atLevel(cells, TOO_EARLY).length > 0.8 * cells.length;
  return [
    rough && el("p", { class: "note" }, "Most students have only an answer or two on each concept, so these figures are rough."),
    figures.flagged.length > 0 && el("details", { class: "note", id: "keys", open: figures.flagged.length <= CHIPS && "" },
      el("summary", {}, `${verb(figures.flagged.length, "exercise", "exercises")} may have a wrong key, which would make mastery look lower than it is.`),
      el("div", { class: "chips" }, figures.flagged.map(([name]) => el("span", { class: "chip" }, name)))),
    el("div", { class: "tiles" },
      tile(`${whole(needy.length)} of ${whole(size)}`, "students in need of help"),
      tile(whole(stuck), `${stuck === 1 ? "is" : "are"} stuck on a concept`),
      tile(percent(mean(cells)), "average mastery"),
      tile(whole(answers), `answers on ${counted(group.concepts.length, "concept")}`)),
    el("div", { class: "pair" },
      panel("Who needs help", `Stuck on a concept, or under ${LOW_AVERAGE}% on average after ${FEWEST_ANSWERS} answers or more.`,
        needy.length ? paged(needy, LISTED, "student", el("ul", { class: "rows", id: "help" }), helpRow) : el("p", { class: "empty" }, "No one, as far as their answers show."),
        group.absent.length > 0 && el("details", { class: "small" },
          el("summary", {}, `${verb(group.absent.length, "student on the roster has", "students on the roster have")} no answer yet`),
          el("div", { class: "chips" }, group.absent.map((name) => el("span", { class: "chip" }, name))))),
      panel("Weakest concepts", "By the average of those who started. Each bar is the whole class.",
        paged(group.concepts.toSorted(byAverage), LISTED, "concept", el("ul", { class: "rows", id: "weakest" }), (each) => conceptRow(each, size)))),
    grid(group),
  ];
}
