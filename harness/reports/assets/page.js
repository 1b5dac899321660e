// What every page shares: copy buttons, the filter of recipes, and arrow keys in the grid.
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

const filter = document.getElementById("filter");
if (filter) {
  const rows = [...document.querySelectorAll("[data-recipe]")];
  const found = () => rows.filter((row) => !row.hidden && row.matches("tr"));
  filter.addEventListener("input", () => {
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    for (const row of rows) row.hidden = !words.every((word) => row.dataset.recipe.toLowerCase().includes(word));
    document.body.classList.toggle("filtered", words.length > 0);
    for (const part of document.querySelectorAll(".findings :is(section, .box, details)")) {
      part.hidden = !part.querySelector("[data-recipe]:not([hidden])");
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
