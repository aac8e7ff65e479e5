"use strict";
// What the pages' scripts share. Text reaches a page only as text nodes and attributes, never as markup.
const figures = JSON.parse(document.getElementById("figures").textContent);
const byId = (id) => document.getElementById(id);
const whole = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child != null && child !== false) node.append(child);
  return node;
}
const el = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Unicode does not take these letters for accented ones.
const LETTERS = { ø: "o", ł: "l", đ: "d", ð: "d", ħ: "h", ı: "i", ß: "ss", æ: "ae", œ: "oe", þ: "th" };
const plain = (text) => text.normalize("NFKD").toLowerCase().replace(/[\p{M}'’]/gu, "")
  .replace(/[^ -~]/g, (letter) => LETTERS[letter] ?? letter).replace(/\s+/g, " ").trim();

// The items whose name is the query or, with none, that hold all its words. Case and accents are ignored,
// and a number stands for the whole of one unless nothing has it: 2 does not find 20.
function search(items, query, nameOf) {
  const wanted = plain(query), words = wanted.split(/[\s,]+/);
  if (!wanted) return items;
  const names = items.map((item) => plain(nameOf(item)));
  const has = (name, word) => (/^\d+$/.test(word) ? name.split(/\D+/).includes(word) : name.includes(word));
  const tests = [
    (name) => name === wanted,
    (name) => words.every((word) => has(name, word)),
    (name) => words.every((word) => name.includes(word)),
  ];
  return tests.map((test) => items.filter((_, at) => test(names[at]))).find((found) => found.length) ?? [];
}

// Buttons that go through a list, so many at a time. `page(items)` gives those to show now.
function pager(size, noun, redraw) {
  let first = 0;
  const step = (by, label, sign) =>
    el("button", { "aria-label": `${label} ${noun}s`, onclick: () => { first += by; redraw(); } }, sign);
  const back = step(-size, "Previous", "‹"), next = step(size, "Next", "›"), label = el("span", { "aria-live": "polite" });
  return {
    node: el("span", { class: "pager" }, back, label, next),
    reset() { first = 0; },
    page(items) {
      const shown = items.slice(first, first + size);
      [back.disabled, next.disabled] = [!first, first + size >= items.length];
      back.hidden = next.hidden = items.length <= size;
      label.textContent = back.hidden
        ? counted(items.length, noun)
        : `${whole(first + 1)}–${whole(first + shown.length)} of ${counted(items.length, noun)}`;
      return shown;
    },
  };
}
