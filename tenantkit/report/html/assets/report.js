"use strict";
// Users' text is only ever read and written as textContent.
const inspector = document.getElementById("inspector");
const filter = document.getElementById("filter");
const MAX_ZOOM = 4096;

function zoom(timeline, factor) {
  const scroller = timeline.querySelector(".scroller");
  const middle = (scroller.scrollLeft + scroller.clientWidth / 2) / scroller.scrollWidth;
  const before = Number(timeline.style.getPropertyValue("--zoom") || 1);
  timeline.style.setProperty("--zoom", Math.min(Math.max(before * factor, 1), MAX_ZOOM));
  scroller.scrollLeft = middle * scroller.scrollWidth - scroller.clientWidth / 2;
}

function zoomToRun(row) {
  const timeline = row.closest(".timeline");
  const life = row.querySelector(".life").style;
  zoom(timeline, 0);
  zoom(timeline, 90 / Math.max(parseFloat(life.width), 90 / MAX_ZOOM));
  const track = timeline.querySelector(".axis .track");
  timeline.querySelector(".scroller").scrollLeft = (track.clientWidth * parseFloat(life.left)) / 100;
}

function choose(mark) {
  document.querySelector(".chosen")?.classList.remove("chosen");
  inspector.hidden = !mark;
  if (!mark) return;
  mark.classList.add("chosen");
  inspector.querySelector("strong").textContent = mark.textContent;
  inspector.querySelector("pre").textContent = mark.title;
}

function applyFilter() {
  const wanted = filter.value.trim().toLowerCase();
  for (const lane of document.querySelectorAll(".lane")) {
    const tenant = lane.querySelector("strong").textContent;
    const rows = [...lane.querySelectorAll(".row")];
    for (const row of rows) row.hidden = !`${tenant} ${row.textContent}`.toLowerCase().includes(wanted);
    lane.hidden = rows.every((row) => row.hidden);
  }
}

function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target) return;
  if (target.closest("[hidden]")) {
    filter.value = "";
    applyFilter();
  }
  for (let box = target.closest("details"); box; box = box.parentElement.closest("details")) box.open = true;
  const mark = target.closest(".mark");
  if (!mark) return target.scrollIntoView();
  if (mark.closest(".dense")) zoomToRun(mark.closest(".row"));
  mark.scrollIntoView({ block: "center", inline: "center" });
  choose(mark);
}

document.addEventListener("click", (event) => {
  const on = (selector) => event.target.closest(selector);
  if (on("a[href^='#']")) {
    event.preventDefault();
    if (location.hash !== on("a").hash) history.pushState(null, "", on("a").hash);
    reveal(location.hash);
  } else if (on("[data-zoom]")) zoom(on(".timeline"), Number(on("[data-zoom]").dataset.zoom));
  else if (on("button.name")) zoomToRun(on(".row"));
  else if (on("#inspector button")) choose(null);
  else if (on(".mark")) choose(on(".mark"));
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") choose(null);
  if (event.key === "Enter" && event.target.matches(".mark")) choose(event.target);
});
for (const graph of document.querySelectorAll(".graph svg")) {
  const highlight = (row) => {
    for (const arc of graph.querySelectorAll(".arc"))
      arc.classList.toggle("faded", row !== undefined && !arc.dataset.ends.split(" ").includes(row));
  };
  graph.addEventListener("mouseover", (event) => highlight(event.target.closest(".node")?.dataset.row));
  graph.addEventListener("mouseleave", () => highlight(undefined));
}
filter.addEventListener("input", applyFilter);
window.addEventListener("hashchange", () => reveal(location.hash));
reveal(location.hash);
