const GOOD = 0.2;  // the discrimination from which an exercise tells students apart
const PRINTED_PAGES = 10;  // of a list
const PRINTED_WIDTH = 480;  // of the chart, in pixels
const CARDS = innerWidth < 640 ? 3 : 6;  // to a page

const exercises = figures.exercises.id.map((_, at) => {
  const each = { at };
  for (const name in figures.exercises) each[name] = figures.exercises[name][at];
  each.flagged = each.doubt != null;
  each.few = each.students < figures.enough;
  each.concepts = each.concepts.map((concept) => figures.concepts[concept]);
  return each;
});
const plotted = exercises.filter((each) => !each.few && each.discrimination != null);

const bar = (share) => el("span", { class: "bar" }, el("i", { style: `width: ${100 * share}%` }));
const chips = (each) => each.concepts.map((name) => el("span", { class: "chip" }, name));
const wording = (each) => each.text && el("div", { class: "text" }, each.text);

// Shows a list in `#name-items`, by pages or, on paper, at length. Gives the function that sets the list.
function listing(name, size, noun, draw, none) {
  let items = [];
  const fill = (shown) => byId(`${name}-items`).replaceChildren(...(shown.length ? shown.map(draw) : [none()]));
  const redraw = () => fill(pages.page(items));
  const pages = pager(size, noun, redraw), printed = el("span", { class: "printed" });
  byId(`${name}-pager`).append(printed, pages.node);
  addEventListener("beforeprint", () => fill(items.slice(0, PRINTED_PAGES * size)));
  addEventListener("afterprint", redraw);
  return (chosen) => {
    items = chosen;
    const cut = items.length > PRINTED_PAGES * size;
    printed.textContent = cut ? `The first ${PRINTED_PAGES * size} of ${counted(items.length, noun)}` : "";
    pages.reset();
    redraw();
  };
}

function keyCard(each) {
  const students = counted(each.students, "student");
  const reason = each.reversed ? "Abler students did worse" : "Much harder than the rest";
  const finding = `${reason}. ${each.firstRight ? whole(each.firstRight) : "None"} of ${students} got it right at first.`;
  const third = ([right, all], at) => [
    el("span", {}, `${["Weaker", "Middle", "Abler"][at]} third`), bar(right / all),
    el("b", { class: "number" }, percent(right / all)),
    el("span", { class: "number faint" }, `${whole(right)} of ${whole(all)}`),
  ];
  const tags = chips(each);
  return el("article", { class: "card" },
    el("header", {}, el("h3", {}, /^\d+$/.test(each.id) ? `Exercise ${each.id}` : each.id),
      el("span", { class: each.strong ? "chip doubt strong" : "chip doubt" }, each.strong ? "Strong evidence" : "Some evidence")),
    tags.length > 0 && el("div", { class: "chips" }, tags),
    wording(each),
    each.key && el("p", {}, "Keyed as ", el("code", {}, each.key)),
    el("p", {}, finding),
    each.thirds && el("div", { class: "thirds" }, each.thirds.map(third).reverse()));
}

function showKeys() {
  const flagged = exercises.filter((each) => each.flagged).sort((a, b) => b.doubt - a.doubt);
  if (flagged.length) listing("keys", CARDS, "exercise", keyCard)(flagged);
}

const BANDS = {
  "Tell students apart": (each) => each.discrimination >= GOOD,
  "Tell little": (each) => each.discrimination >= 0 && each.discrimination < GOOD,
  "Favour weaker students": (each) => each.discrimination < 0,
};

function showMap(choose) {
  byId("map").querySelector(".beside").hidden = !plotted.length;
  byId("map-about").textContent = plotted.length
    ? `${counted(plotted.length, "exercise")} with ${figures.enough} students or more, and both right and wrong answers.`
    : `To be plotted, an exercise needs ${figures.enough} students who differ in ability, and both right and wrong answers.`;
  if (!plotted.length) return;
  const ranges = [`${signed(GOOD)} or more`, `0 to ${signed(GOOD)}`, "under 0"];
  byId("bands").append(...Object.entries(BANDS).map(([name, holds], at) => {
    const count = plotted.filter(holds).length;
    return el("li", {}, el("span", {}, name, el("span", { class: "faint small" }, ` ${ranges[at]}`)),
      el("b", {}, whole(count)), bar(count / plotted.length));
  }));
  const point = (each) => (byId("pointed").textContent = each
    ? `${each.id}: difficulty ${percent(each.difficulty)}, discrimination ${signed(each.discrimination)}, ${counted(each.students, "student")}`
    : "Choose a mark to find its exercise in the list.");
  const holder = byId("scatter");
  const draw = (width = holder.clientWidth) => holder.replaceChildren(scatter(plotted, Math.max(width, 240), point, choose));
  for (const event of ["resize", "afterprint"]) addEventListener(event, () => draw());
  addEventListener("beforeprint", () => draw(PRINTED_WIDTH));
  point(null);
  draw();
}

const COLUMNS = { at: "Exercise", answers: "Answers", right: "Right", difficulty: "Difficulty", discrimination: "Discrimination" };

function exerciseRow(each) {
  const cell = (...content) => el("td", { class: "number" }, content);
  return el("tr", { class: each.few && "few" },
    el("th", { scope: "row" }, el("b", {}, each.id),
      el("span", { class: "chips" }, each.flagged && el("span", { class: "chip doubt" }, "▲ Check the key"), chips(each)),
      wording(each)),
    cell(whole(each.answers)), cell(percent(each.right)),
    cell(bar(each.difficulty), el("span", {}, percent(each.difficulty))), cell(signed(each.discrimination)));
}

// Gives the function that finds one exercise in the list.
function showList() {
  const filters = {
    "All exercises": () => true,
    "Keys to check": (each) => each.flagged,
    ...Object.fromEntries(Object.entries(BANDS).map(([name, holds]) =>
      [name, (each) => !each.few && each.discrimination != null && holds(each)])),
    [`Under ${figures.enough} students`]: (each) => each.few,
  };
  const none = () => el("tr", {}, el("td", { colspan: 5, class: "faint" }, "No exercise matches."));
  const show = listing("list", 10, "exercise", exerciseRow, none), query = byId("list-search"), which = byId("list-show");
  let column, sign, sorted;

  function refresh() {
    const kept = sorted.filter(filters[which.value]), named = kept.filter((each) => each.id === query.value.trim());
    show(named.length ? named : search(kept, query.value, (each) => [each.id, ...each.concepts, each.text].join(" ")));
  }
  function sortBy(chosen) {
    sign = chosen === column ? -sign : ["at", "discrimination"].includes(chosen) ? 1 : -1;
    column = chosen;
    const rank = (each) => (["at", "answers"].includes(column) ? 0 : 2 * (each[column] == null) + each.few);
    sorted = [...exercises].sort((a, b) => rank(a) - rank(b) || sign * (a[column] - b[column]));
    for (const head of byId("list-head").children) head.removeAttribute("aria-sort");
    byId(`by-${column}`).setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    refresh();
  }
  byId("list-head").append(...Object.entries(COLUMNS).map(([name, heading]) =>
    el("th", { id: `by-${name}`, scope: "col", class: name !== "at" && "number" }, el("button", { onclick: () => sortBy(name) }, heading))));
  which.append(...Object.keys(filters).map((name) => el("option", {}, name)));
  query.oninput = which.onchange = refresh;
  sortBy("difficulty");
  return (each) => {
    [query.value, which.selectedIndex] = [each.id, 0];
    refresh();
    byId("list").scrollIntoView();
  };
}

function curveCard(curve) {
  const { students, right, began } = curve;
  const row = (tag, cells) => el("tr", {}, cells.map((cell) => el(tag, {}, cell)));
  const step = (count, at) => row("td", [
    at + 1, whole(count), percent(right[at] / count), interval(right[at], count).map(percent).join("–"), percent(began[at] / count),
  ]);
  return el("article", { class: "card" },
    el("header", {}, el("h3", {}, figures.concepts[curve.concept]), el("span", { class: "faint small" }, counted(students[0], "student"))),
    curveChart(curve),
    el("details", {}, el("summary", {}, "Figures"),
      el("table", {}, row("th", ["Exercise", "Students", "Right", "Interval", "Began"]), students.map(step))));
}

function showCurves() {
  const none = () => el("p", { class: "faint" }, figures.curves.length ? "No curve matches." : "No concept has been practised enough.");
  const show = listing("curves", CARDS, "concept", curveCard, none), query = byId("curves-search");
  query.oninput = () => show(search(figures.curves, query.value, (curve) => figures.concepts[curve.concept]));
  query.parentNode.hidden = document.querySelector(".legend").hidden = !figures.curves.length;
  show(figures.curves);
}

showKeys();
showMap(showList());
showCurves();
