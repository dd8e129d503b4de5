// Markup that Python has escaped. It takes the classes of ipywidgets' HTML, to look the same.
import { unsaved } from "./unsaved";

export default unsaved(({ el }, value) => {
  const content = el.appendChild(document.createElement("div"));
  content.className = "widget-html-content";
  el.classList.add("jupyter-widgets", "widget-inline-hbox", "widget-html");
  value.watch((markup) => {
    content.innerHTML = markup;
  });
});
