"use strict";
// A heading sorts its table, and again in reverse. What is unknown stays last.
for (const button of document.querySelectorAll("thead button")) {
  const heading = button.parentElement;
  const isText = heading.classList.contains("text");
  const body = heading.closest("table").tBodies[0];
  const ranked = [...body.rows];
  button.addEventListener("click", () => {
    const ascends = heading.hasAttribute("aria-sort")
      ? heading.getAttribute("aria-sort") === "descending"
      : isText;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", ascends ? "ascending" : "descending");
    const sign = ascends ? 1 : -1;
    const compare = (...rows) => {
      const [a, b] = rows.map((row) => row.cells[heading.cellIndex]);
      if (isText) return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
      const [x, y] = [a, b].map((cell) => Number(cell.dataset.value));
      return isNaN(x) || isNaN(y) ? isNaN(x) - isNaN(y) : sign * (x - y);
    };
    body.append(...[...ranked].sort(compare));
  });
}
