const main = document.querySelector("main");
const tests = [...main.children].map((element) => ({
  element,
  keys: JSON.parse(element.dataset.keys),
}));

function draw(test) {
  const box = test.querySelector(".charts");
  if (!test.open || box.children.length) return;
  const page = getComputedStyle(document.documentElement);
  const axis = { gridcolor: page.getPropertyValue("--rule"), zeroline: false, automargin: true };
  // All the frames first, so that each chart is drawn at its final width.
  const figures = JSON.parse(box.dataset.figures).map((figure) => {
    const frame = box.appendChild(document.createElement("figure"));
    frame.appendChild(document.createElement("figcaption")).textContent = figure.title;
    return [figure, frame.appendChild(document.createElement("div"))];
  });
  for (const [figure, canvas] of figures) {
    const layout = {
      height: 270,
      margin: { l: 10, r: 10, t: 10, b: 10 },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      font: { color: page.getPropertyValue("--quiet"), family: "system-ui, sans-serif" },
      legend: { orientation: "h", y: 1, yanchor: "bottom" },
      xaxis: { ...axis, title: { text: figure.x_title } },
      yaxis: { ...axis, ticksuffix: " MB", tickformat: ",~f", rangemode: "tozero" },
      shapes: figure.shapes,
    };
    Plotly.newPlot(canvas, figure.data, layout, { responsive: true, displayModeBar: false });
  }
}

for (const { element } of tests) {
  element.addEventListener("toggle", () => draw(element));
  draw(element);
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const { element } of tests) {
    element.querySelector(".charts").replaceChildren();
    draw(element);
  }
});

document.querySelector("#search").addEventListener("input", ({ target }) => {
  const words = target.value.toLowerCase().split(/\s+/);
  for (const { element, keys } of tests) {
    const text = `${keys[0]} ${element.dataset.outcome}`.toLowerCase();
    element.hidden = !words.every((word) => text.includes(word));
  }
});

const buttons = [...document.querySelectorAll("nav button")];
buttons.forEach((button, column) => {
  button.addEventListener("click", () => {
    // Names start from A, and figures from the largest.
    const order = -Number(button.dataset.order ?? (column ? 1 : -1));
    for (const other of buttons) delete other.dataset.order;
    button.dataset.order = order;
    const compare = (a, b) => (column ? (a ?? -1) - (b ?? -1) : a.localeCompare(b));
    tests.sort((a, b) => order * compare(a.keys[column], b.keys[column]));
    main.append(...tests.map((test) => test.element));
  });
});
