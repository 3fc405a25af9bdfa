// The dependency graph. Only the nodes in the viewport, and their edges, are drawn.

import { setChildren, h, svg } from "./dom.js";
import { truncateText, formatCount, formatNumber, getShortName } from "./format.js";
import { NODE, buildEdgePath, computeLayout } from "./layout.js";

/** @import { Edge, GraphNode } from "./layout.js" */

/** The graph is scaled down to fit, to at least this factor, and then scrolls. */
const MIN_SCALE = 0.7;
const MAX_EDGES_PER_NODE = 50;

export class Graph {
  /** @type {PlanReport | undefined} */
  #plan;
  #layout = computeLayout([], []);
  /** @type {Map<number | null, number>} */
  #callCounts = new Map();
  /** @type {RunSelection | null} */
  #selection = null;
  #stepCountLabel = h("span", { class: "muted" });
  #svg = svg("svg", { role: "img", "aria-label": "The plan's steps and what each waits for" });
  #scrollContent = h("div", { class: "canvas-bounds" }, this.#svg);
  #viewport = h("div", { class: "viewport", tabindex: 0, onscroll: () => this.#draw() }, this.#scrollContent);
  #onSelect;

  /** @param {(selection: RunSelection) => void} onSelect */
  constructor(onSelect) {
    this.#onSelect = onSelect;
    const legend = ["data", "order"].map((kind) => h("span", { class: `key ${kind}` }, kind));
    const header = h(
      "header",
      {},
      h("h2", {}, "Graph"),
      this.#stepCountLabel,
      h("span", { class: "legend" }, legend),
    );
    this.element = h("section", { class: "panel graph", "aria-label": "Graph" }, header, this.#viewport);
    new ResizeObserver(() => this.#draw()).observe(this.#viewport);
  }

  /**
   * @param {RunReport} report
   * @param {number} revision
   */
  update({ plans, order: orderEdgesByPlan, calls }, revision) {
    const index = plans.findIndex((plan) => plan.revision === revision);
    this.#plan = plans[index];
    this.#layout = computeLayout(this.#plan?.steps ?? [], orderEdgesByPlan[index] ?? []);
    this.#callCounts.clear();
    for (const { step } of calls.filter((call) => call.revision === revision)) {
      this.#callCounts.set(step, (this.#callCounts.get(step) ?? 0) + 1);
    }
    setChildren(this.#stepCountLabel, formatCount(this.#layout.nodes.length, "step"));
    this.#draw();
  }

  /** @param {RunSelection | null} selection */
  setSelection(selection) {
    this.#selection = selection;
    const [node, scale, viewport] = [this.#getSelectedNode(), this.#getScale(), this.#viewport];
    if (node) {
      const [x, y] = [(node.x - NODE.margin) * scale, (node.y - NODE.margin) * scale];
      const [width, height] = [
        (NODE.width + 2 * NODE.margin) * scale,
        (NODE.height + 2 * NODE.margin) * scale,
      ];
      viewport.scrollLeft = Math.min(x, Math.max(viewport.scrollLeft, x + width - viewport.clientWidth));
      viewport.scrollTop = Math.min(y, Math.max(viewport.scrollTop, y + height - viewport.clientHeight));
    }
    this.#draw();
  }

  #getSelectedNode() {
    const isShownPlan = this.#selection?.revision === this.#plan?.revision;
    return isShownPlan ? this.#layout.nodes[this.#selection?.step ?? -1] : undefined;
  }

  #getScale() {
    return Math.max(MIN_SCALE, Math.min(1, (this.#viewport.offsetWidth - 1) / this.#layout.width));
  }

  #draw() {
    const [layout, scale, viewport] = [this.#layout, this.#getScale(), this.#viewport];
    Object.assign(this.#scrollContent.style, {
      width: `${layout.width * scale}px`,
      height: `${layout.height * scale}px`,
    });
    const [left, top] = [viewport.scrollLeft / scale, viewport.scrollTop / scale];
    const width = Math.min(layout.width, viewport.clientWidth / scale);
    const height = Math.min(layout.height, viewport.clientHeight / scale);
    this.#svg.setAttribute("viewBox", `${left} ${top} ${width} ${height}`);
    Object.assign(this.#svg.style, { width: `${width * scale}px`, height: `${height * scale}px` });

    const firstColumn = Math.max(0, Math.floor(left / NODE.columnPitch) - 1);
    const columns = layout.columns.slice(firstColumn, Math.ceil((left + width) / NODE.columnPitch) + 1);
    const nodes = columns.flat().filter(({ y }) => y + NODE.rowPitch > top && y < top + height);
    const selectedNode = this.#getSelectedNode();
    const edges = [...new Set(nodes.flatMap((node) => node.edges.slice(0, MAX_EDGES_PER_NODE)))];
    /** @param {Edge} edge */
    const renderEdge = (edge) => {
      const isHighlighted = edge.from === selectedNode || edge.to === selectedNode;
      return svg("path", {
        class: `edge ${edge.isOrderEdge ? "order" : ""} ${isHighlighted ? "highlighted" : ""}`,
        d: buildEdgePath(edge, layout),
      });
    };
    setChildren(
      this.#svg,
      edges.map(renderEdge),
      nodes.map((node) => this.#renderNode(node, node === selectedNode)),
    );
  }

  /**
   * @param {GraphNode} node
   * @param {boolean} isSelected
   */
  #renderNode({ index, x, y }, isSelected) {
    const step = this.#plan?.steps[index];
    if (!step) return null;
    const callCount = this.#callCounts.get(index) ?? 0;
    const labels = [
      step.id ?? `line ${step.line}`,
      step.write && "write",
      callCount > 1 && `×${formatNumber(callCount)}`,
    ];
    const onmousedown = () => this.#onSelect({ revision: this.#plan?.revision, step: index });
    return svg(
      "g",
      {
        class: `node ${isSelected ? "highlighted" : ""}`,
        "data-state": step.state,
        transform: `translate(${x} ${y})`,
        onmousedown,
      },
      svg("title", {}, `${step.tool}: ${step.state}`),
      svg("rect", { width: NODE.width, height: NODE.height, rx: 8 }),
      svg("circle", { cx: 13, cy: NODE.height / 2, r: 4 }),
      svg("text", { x: 24, y: 17, class: "name" }, truncateText(getShortName(step.tool), 14)),
      svg("text", { x: 24, y: 31 }, truncateText(labels.filter(Boolean).join(" · "), 19)),
    );
  }
}
