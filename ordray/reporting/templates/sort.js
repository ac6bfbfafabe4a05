for (const button of document.querySelectorAll("th button")) button.addEventListener("click", () => {
  const head = button.parentElement;
  const body = head.closest("table").tBodies[0];
  const sign = head.ariaSort === "ascending" ? -1 : 1;
  for (const other of head.parentElement.cells) other.ariaSort = null;
  head.ariaSort = sign > 0 ? "ascending" : "descending";

  const words = new Intl.Collator("en", { numeric: true });
  const cells = [...body.rows].map(row => ({ row, text: row.cells[head.cellIndex].textContent.trim() }));
  const isEmpty = cell => cell.text === "–";
  const order = (a, b) => Number(a.text) - Number(b.text) || words.compare(a.text, b.text);
  cells.sort((a, b) => isEmpty(a) - isEmpty(b) || sign * order(a, b));
  body.replaceChildren(...cells.map(cell => cell.row));
});
