// Graph layout. Each step is in the column after its last dependency, so the steps of a column can run in parallel.

export const NODE = { width: 128, height: 40, columnPitch: 168, rowPitch: 50, margin: 16 };

/** Columns up to this height are centered vertically. */
const MAX_CENTERED_ROWS = 8;

/**
 * @typedef {{from: GraphNode, to: GraphNode, isOrderEdge: boolean}} Edge
 * @typedef {{index: number, column: number, x: number, y: number, edges: Edge[]}} GraphNode
 * @typedef {{nodes: GraphNode[], columns: GraphNode[][], width: number, height: number}} Layout
 */

/**
 * @param {StepReport[]} steps
 * @param {[number, number][]} order
 * @returns {Layout}
 */
export function computeLayout(steps, order) {
  /** @type {GraphNode[]} */
  const nodes = steps.map((_, index) => ({ index, column: 0, x: 0, y: 0, edges: [] }));
  /**
   * @param {GraphNode | undefined} from
   * @param {GraphNode | undefined} to
   * @param {boolean} isOrderEdge
   */
  const addEdge = (from, to, isOrderEdge) => {
    const edge = from && to && { from, to, isOrderEdge };
    if (edge) [from, to].forEach((end) => end.edges.push(edge));
  };
  steps.forEach((step, index) =>
    step.needs.forEach((dependency) => addEdge(nodes[dependency], nodes[index], false)),
  );
  order.forEach(([from, to]) => addEdge(nodes[from], nodes[to], true));

  /** @type {GraphNode[][]} */
  const columns = [];
  for (const node of nodes) {
    const incoming = node.edges.filter((edge) => edge.to === node);
    node.column = incoming.reduce((column, edge) => Math.max(column, edge.from.column + 1), 0);
    (columns[node.column] ??= []).push(node);
  }
  const rowCount = columns.reduce((max, column) => Math.max(max, column.length), 0);
  for (const column of columns) {
    const offset = Math.max(0, Math.min(rowCount, MAX_CENTERED_ROWS) - column.length) / 2;
    column.forEach((node, row) => {
      [node.x, node.y] = [
        NODE.margin + node.column * NODE.columnPitch,
        NODE.margin + (offset + row) * NODE.rowPitch,
      ];
    });
  }
  const width = 2 * NODE.margin + (columns.length - 1) * NODE.columnPitch + NODE.width;
  return { nodes, columns, width, height: 2 * NODE.margin + (rowCount - 1) * NODE.rowPitch + NODE.height };
}

/**
 * An edge that skips columns is routed through the gaps between their nodes.
 * @param {Edge} edge
 * @param {Layout} layout
 */
export function buildEdgePath({ from, to }, { columns }) {
  const [curveWidth, middle] = [(NODE.columnPitch - NODE.width) / 2, NODE.height / 2];
  let [x, y] = [from.x + NODE.width, from.y + middle];
  let path = `M${x} ${y}`;
  /**
   * @param {number} endX
   * @param {number} endY
   */
  const curveTo = (endX, endY) =>
    (path += `H${endX - 2 * curveWidth}C${endX - curveWidth} ${y} ${endX - curveWidth} ${endY} ${endX} ${endY}`);
  for (const column of columns.slice(from.column + 1, Math.min(to.column, from.column + MAX_CENTERED_ROWS))) {
    const top = (column[0]?.y ?? 0) - (NODE.rowPitch - NODE.height) / 2;
    const gap = top + Math.round((y - top - 1) / NODE.rowPitch) * NODE.rowPitch;
    const edgeY = y < top || y > top + column.length * NODE.rowPitch ? y : gap;
    curveTo((x += 2 * curveWidth), edgeY);
    [x, y] = [x + NODE.width, edgeY];
  }
  return curveTo(to.x, to.y + middle);
}
