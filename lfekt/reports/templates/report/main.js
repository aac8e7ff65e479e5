// The chosen class, and the view that the address names.
const classes = [...new Set([...students.map((student) => student.class), ...figures.absent.map(([, own]) => own)].map((name) => name ?? ""))].sort(new Intl.Collator("en", { numeric: true }).compare);
let group, left = null; // where the overview was when it was left

function choose() {
  group = classOf(classes[byId("class").selectedIndex - 1]);
  byId("overview").replaceChildren(el("div", {}, overview(group)));
}

function show() {
  const [kind, at] = location.hash.slice(1).split("-");
  const [item, view] = kind === "student" ? [students[at], studentView] : [kind === "concept" && concepts[at], conceptView];
  byId("overview").hidden = Boolean(item);
  byId("detail").replaceChildren(el("div", {}, item && view(item, group)));
  if (item) {
    scrollTo(0, 0);
    byId("detail").querySelector("h2").focus({ preventScroll: true });
  } else if (left) {
    left.link.focus({ preventScroll: true });
    scrollTo(0, left.top);
  }
}

byId("overview").onclick = ({ target }) => { left = { link: target, top: scrollY }; };
byId("choosing").hidden = classes.length < 2;
byId("class").append(el("option", {}, "All classes"), ...classes.map((name) => el("option", {}, name || "No class")));
byId("class").onchange = () => {
  choose();
  if (location.hash.startsWith("#student")) location.hash = "";
  else show();
};
function redraw(printing) {
  for (const node of document.querySelectorAll(".rows, .cards, .grid")) node.redraw?.(printing);
  for (const node of printing ? document.querySelectorAll("details") : []) node.open = true;
}

[window.onbeforeprint, window.onafterprint] = [() => redraw(true), () => redraw(false)];
history.scrollRestoration = "manual";
window.onhashchange = show;
choose();
show();
