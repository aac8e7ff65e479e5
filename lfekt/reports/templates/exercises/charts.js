// The two charts. They take figures and give nodes, and know nothing of the page around them.
const percent = (share) => `${Math.round(100 * share)}%`;
const signed = (number) => (number == null ? "–" : number.toFixed(2).replace(/^-(?=0\.00)/, "").replace("-", "−"));
const scale = (low, high, from, to) => (value) => from + ((value - low) / (high - low)) * (to - from);
const through = (points) => `M${points.map((point) => point.map((each) => each.toFixed(1))).join("L")}`;
const label = (x, y, anchor, text, kind) => svg("text", { x, y, "text-anchor": anchor, class: kind }, text);
const rule = (x1, y1, x2, y2, kind = "grid") => svg("line", { x1, y1, x2, y2, class: kind });

// Wilson's 90% interval of a share.
function interval(right, students) {
  const z = 1.645, centre = right + z ** 2 / 2, reach = z * Math.sqrt((right * (students - right)) / students + z ** 2 / 4);
  return [centre - reach, centre + reach].map((each) => each / (students + z ** 2));
}

// `point` is told of the exercise under the pointer, or of none; `choose` of the one that is clicked.
function scatter(exercises, width, point, choose) {
  const height = Math.min(400, Math.max(300, 0.5 * width)), [left, right, top, bottom] = [40, width - 8, 26, height - 38];
  const extreme = (pick, least) => exercises.reduce((most, each) => pick(most, each.discrimination), least);
  const low = Math.floor(5 * extreme(Math.min, -0.2)), high = Math.ceil(5 * extreme(Math.max, 0.4));  // in fifths
  const x = scale(0, 1, left, right), y = scale(low / 5, high / 5, bottom, top);
  const place = (each) => [x(each.difficulty), y(each.discrimination)];
  const levels = Array.from({ length: high - low + 1 }, (_, at) => (low + at) / 5);
  const crowd = exercises.length / width, size = crowd > 1 ? 4 : crowd > 0.2 ? 6 : 9;
  const sound = exercises.filter((each) => !each.flagged), flagged = exercises.filter((each) => each.flagged);
  // A few paths hold all the dots, which is quick, and still darkens where they pile up.
  const layers = Array.from({ length: 16 }, () => "");
  sound.forEach((each, at) => (layers[at % layers.length] += `${through([place(each)])}h0`));
  const side = size + 3;
  const triangles = flagged.map((each) => `${through([place(each)])}m0 ${-side / 2}l${side / 2} ${side}h${-side}z`);
  const ring = svg("circle", { class: "ring", r: size + 2, visibility: "hidden" });

  function nearest(event) {
    const box = event.currentTarget.getBoundingClientRect(), zoom = width / box.width;
    let found = null, reach = 20;
    for (const each of exercises) {
      const [cx, cy] = place(each);
      const away = Math.hypot(cx - (event.clientX - box.x) * zoom, cy - (event.clientY - box.y) * zoom);
      if (away < reach) [found, reach] = [each, away];
    }
    return found;
  }
  function mark(found) {
    const [cx, cy] = found ? place(found) : [];
    filled(ring, { cx, cy, visibility: found ? "visible" : "hidden" }, []);
    point(found);
  }
  return svg("svg", {
      viewBox: `0 0 ${width} ${height}`, role: "img",
      "aria-label": `Discrimination against difficulty for ${counted(exercises.length, "exercise")}. The list below has the figures.`,
      onpointermove: (event) => mark(nearest(event)), onpointerleave: () => mark(null),
      onclick: (event) => { const found = nearest(event); if (found) choose(found); },
    },
    svg("rect", { class: "below", x: left, y: y(0), width: right - left, height: bottom - y(0) }),
    levels.map((level) => [
      rule(left, y(level), right, y(level), level ? "grid" : "zero"),
      label(left - 8, y(level) + 4, "end", signed(level).slice(0, -1)),
    ]),
    [0, 0.25, 0.5, 0.75, 1].map((share) => label(x(share), bottom + 16, share === 1 ? "end" : "middle", percent(share))),
    label(0, 11, "start", "Discrimination"),
    flagged.length > 0 && svg("text", { x: right, y: 11, "text-anchor": "end" }, svg("tspan", { class: "flags" }, "▲"), " Key to check"),
    label((left + right) / 2, height - 4, "middle", "Difficulty"),
    layers.map((d) => d && svg("path", { class: "dots", d, "stroke-width": size, opacity: crowd > 1 ? 0.3 : 0.5 })),
    svg("path", { class: "flags", d: triangles.join("") }),
    label(left + 6, bottom - 6, "start", "Abler students do worse"),
    ring);
}

function curveChart({ students, right, began }) {
  const [width, height, left, end, top, bottom, floor] = [330, 216, 36, 322, 18, 140, 186];
  const steps = students.map((_, at) => at), last = steps.length - 1;
  const x = scale(-0.5, last + 0.5, left, end), y = scale(0, 1, bottom, top), tall = scale(0, students[0], 0, 22);
  const share = (at) => right[at] / students[at], line = (of) => steps.map((at) => [x(at), y(of(at))]);
  const [lows, highs] = [0, 1].map((side) => line((at) => interval(right[at], students[at])[side]));
  // An end's value goes on the side that the line leaves free.
  const dips = (at) => share(at) < share(at ? at - 1 : 1) && share(at) > 0.1;
  const clear = (at) => y(share(at)) + (dips(at) ? 18 : -9);
  const wide = Math.min(0.7 * (x(1) - x(0)), 24), every = last < 10 ? 1 : 5;
  return svg("svg", {
      viewBox: `0 0 ${width} ${height}`, role: "img",
      "aria-label": `${percent(share(0))} right at the first exercise, and ${percent(share(last))} at exercise ${last + 1}`,
    },
    [0, 0.5, 1].map((level) => [rule(left, y(level), end, y(level)), label(left - 6, y(level) + 4, "end", percent(level))]),
    svg("path", { class: "interval", d: through([...lows, ...highs.reverse()]) }),
    svg("path", { class: "began", d: through(line((at) => began[at] / students[at])) }),
    svg("path", { class: "line", d: through(line(share)) }),
    steps.map((at) => [
      svg("rect", { class: "count", x: x(at) - wide / 2, y: floor - tall(students[at]), width: wide, height: tall(students[at]) }),
      (!at || (at + 1) % every === 0) && label(x(at), floor + 13, "middle", at + 1),
    ]),
    [0, last].map((at) => [
      svg("path", { class: "dots", d: `M${x(at)} ${y(share(at))}h0`, "stroke-width": 7 }),
      label(x(at) + (at ? 0 : 6), clear(at), "middle", percent(share(at)), "value"),
      label(x(at), floor - tall(students[at]) - 4, "middle", whole(students[at])),
    ]),
    label((left + end) / 2, height - 1, "middle", "Exercises into the concept"));
}
