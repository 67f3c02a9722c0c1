const findings = [...document.querySelectorAll(".finding")];
const filter = document.getElementById("filter");

// A device's name should find what fails on it, so the devices that pass are left out.
const searchable = (finding) =>
  (finding.searchText ??= [...finding.querySelectorAll("summary, .message, dd:not(.passing)")]
    .map((part) => part.textContent)
    .join(" ")
    .toLowerCase());

function applyFilter() {
  const words = filter.value.toLowerCase().split(/\s+/);
  for (const finding of findings) finding.hidden = !words.every((word) => searchable(finding).includes(word));
  document.getElementById("no-match").hidden = findings.some((finding) => !finding.hidden);
}

function reveal(hash) {
  const finding = findings.find((finding) => `#${finding.id}` === hash);
  if (!finding) return;
  finding.hidden = false;
  finding.open = true;
}

// The clipboard is closed to pages served over plain HTTP; there the line is left selected.
async function copy(button) {
  const line = button.previousElementSibling;
  getSelection().selectAllChildren(line);
  try {
    await navigator.clipboard.writeText(line.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Press Ctrl+C";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

filter?.addEventListener("input", applyFilter);
document.addEventListener("click", ({ target }) => {
  if (target.matches(".repro button")) copy(target);
  if (target.matches("a")) reveal(target.hash);
});
addEventListener("hashchange", () => reveal(location.hash));
reveal(location.hash);
