// What every page shares: copy buttons, wide tables, the filter of recipes, and arrow keys in the grid.
"use strict";

for (const command of document.querySelectorAll(".command")) {
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: "Copy" });
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(command);
    // There is no navigator.clipboard on a plain http site.
    await (navigator.clipboard?.writeText(command.textContent) ?? Promise.reject()).catch(() =>
      document.execCommand("copy"),
    );
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
  command.after(button);
}

// A table that is wider than the screen says so, and takes the focus so that arrow keys scroll it.
const overflow = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const isCut = target.scrollWidth > target.clientWidth;
    target.previousElementSibling.hidden = !isCut;
    if (!target.matches(".frame")) target.tabIndex = isCut ? 0 : -1;
  }
});
for (const box of document.querySelectorAll(".scroll")) {
  const hint = { className: "hint", textContent: "Scroll sideways for more →", hidden: true };
  box.before(Object.assign(document.createElement("p"), hint));
  overflow.observe(box);
}

const filter = document.getElementById("filter");
if (filter) {
  const rows = [...document.querySelectorAll("[data-recipe]")];
  const parts = document.querySelectorAll("section:not(#grid), section :is(.box, details)");
  const found = () => rows.filter((row) => !row.hidden && row.matches("tr"));
  filter.addEventListener("input", () => {
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    for (const row of rows) row.hidden = !words.every((word) => row.dataset.recipe.toLowerCase().includes(word));
    document.body.classList.toggle("filtered", words.length > 0);
    for (const part of parts) {
      part.hidden = words.length > 0 && !part.querySelector("[data-recipe]:not([hidden])");
      if (part.matches("details")) part.open = words.length > 0;
    }
    document.getElementById("found").textContent = words.length ? `${found().length} found. Enter opens the first.` : "";
    enterAt(found()[0]?.querySelector("a"));
  });
  filter.addEventListener("keydown", ({ key }) => key === "Enter" && found()[0]?.querySelector("a").click());
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === filter) return;
    event.preventDefault();
    filter.select();
    filter.focus();
  });
}

// The grid is one tab stop, and arrow keys move within it.
const grid = document.querySelector(".grid tbody");
function enterAt(link) {
  grid.querySelector('a[tabindex="0"]')?.setAttribute("tabindex", -1);
  link?.setAttribute("tabindex", 0);
}
if (grid) {
  enterAt(grid.querySelector("a"));
  // The dates stick to the top of the grid's frame, so all of the frame has to be on the screen.
  grid.addEventListener("focusin", ({ target }) => {
    if (!target.matches(":focus-visible")) return;
    target.scrollIntoView({ block: "nearest", inline: "nearest" });
    grid.closest(".scroll").scrollIntoView({ block: "nearest" });
  });
  grid.addEventListener("keydown", (event) => {
    const [down, right] = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key] ?? [];
    if (down === undefined) return;
    event.preventDefault();
    const shown = [...grid.rows].filter((row) => !row.hidden);
    const cell = event.target.closest("td, th");
    let [row, column] = [shown.indexOf(cell.parentElement), cell.cellIndex];
    for (let next; (next = shown[(row += down)]?.cells[(column += right)]); ) {
      const link = next.querySelector("a");
      if (!link) continue;
      enterAt(link);
      return link.focus();
    }
  });
}
