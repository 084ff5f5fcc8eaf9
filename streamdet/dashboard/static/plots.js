// Builds Plotly figures. Plotly interprets markup in labels, so stream and field names appear only in captions.

const MIN_DRAWN_SCORE = 0.1;
const BAND_DEVIATIONS = 3;
const NARROW_WIDTH_PX = 600;
const PLOTLY_CONFIG = { displayModeBar: false, showTips: false, doubleClick: "autosize" };

// `alpha` is two hexadecimal digits.
const getColor = (name, alpha = "") => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim() + alpha;

function buildLayout(xaxis, yaxis, overrides) {
  const axisDefaults = { gridcolor: getColor("line"), zeroline: false, exponentformat: "SI" };
  return {
    margin: { l: 56, r: 10, t: 6, b: 36 },
    font: { family: "system-ui, sans-serif", size: 11, color: getColor("muted") },
    paper_bgcolor: "#0000",
    plot_bgcolor: "#0000",
    showlegend: false,
    hoverlabel: { bgcolor: getColor("card"), bordercolor: getColor("line"), font: { color: getColor("text") } },
    xaxis: { ...axisDefaults, tickangle: 0, ...xaxis },
    yaxis: { ...axisDefaults, fixedrange: true, automargin: true, ticklabelstandoff: 4, ...yaxis },
    ...overrides,
  };
}

function buildTimeLayout(axis, yaxis, shapes) {
  const xaxis = {
    range: axis.range[0] < axis.range[1] ? axis.range.map((position) => axis.toPlotly(position)) : undefined,
    nticks: innerWidth < NARROW_WIDTH_PX ? 4 : 8,
    spikethickness: -2,
    spikecolor: getColor("muted"),
    spikedash: "solid",
    ...(axis.hasTimes ? { type: "date" } : { type: "linear", tickprefix: "row ", tickformat: ",d" }),
  };
  // On a touch screen a drag scrolls the page, and the zoom buttons replace it.
  const dragmode = matchMedia("(pointer: coarse)").matches ? false : "zoom";
  return buildLayout(xaxis, yaxis, { shapes, hovermode: "x unified", dragmode });
}

function buildLine(axis, name, values, line, overrides) {
  return { x: axis.x, y: axis.select(values), name, mode: "lines", line, hovertemplate: "%{y:.6~g}", ...overrides };
}

function buildShading(axis, intervals, fillcolor, height = 1) {
  const line = { width: 1, color: fillcolor };
  const buildRectangle = ([x0, x1]) => ({ type: "rect", x0, x1, yref: "paper", y0: 0, y1: height, fillcolor, line, layer: "below" });
  return axis.getVisibleRanges(intervals).map(buildRectangle);
}

function buildIntervalShapes(axis, { incident_intervals, labelled_intervals = [] }) {
  return [
    ...buildShading(axis, incident_intervals, getColor("red", "1f")),
    ...buildShading(axis, labelled_intervals, getColor("amber"), 0.04),
  ];
}

function buildScoreAxis(maxScore) {
  const top = Math.max(3, 1.3 * maxScore);
  const decadeCount = Math.ceil(Math.log10(top));
  const tickStep = Math.ceil(decadeCount / 4);
  const tickvals = top < 30
    ? [0.3, 1, 3, 10]
    : Array.from({ length: Math.floor(decadeCount / tickStep) + 1 }, (_, index) => 10 ** (index * tickStep));
  const ticktext = tickvals.map((value) => (value < 1 ? `${value}` : formatScore(value)));
  return { type: "log", range: [Math.log10(MIN_DRAWN_SCORE) - 0.02 * decadeCount, Math.log10(top)], tickvals, ticktext };
}

function buildScoreFigure(axis, { scores }, stream) {
  const visibleScores = axis.select(scores);
  const threshold = { type: "line", xref: "paper", x0: 0, x1: 1, y0: 1, y1: 1, line: { color: getColor("red"), width: 1, dash: "dash" } };
  const layout = buildTimeLayout(axis, buildScoreAxis(Math.max(...visibleScores)), [threshold, ...buildIntervalShapes(axis, stream)]);
  const firstScoredIndex = visibleScores.findIndex((score) => score !== null);
  if (firstScoredIndex < 0 || firstScoredIndex > visibleScores.length / 6) {
    layout.annotations = [{ text: "not scored", xref: "paper", x: 0.01, yref: "paper", y: 0.1, showarrow: false }];
  }
  const clippedScores = scores.map((score) => (score === null ? null : Math.max(score, MIN_DRAWN_SCORE)));
  const hover = { customdata: visibleScores, hovertemplate: "%{customdata:.3~g}" };
  return { data: [buildLine(axis, "score", clippedScores, { color: getColor("blue"), width: 1.4 }, hover)], layout };
}

function buildExpectedBand(axis, expected, deviations) {
  const computeBound = (sign) =>
    expected.map((mean, index) => (mean === null || deviations[index] === null ? null : mean + sign * BAND_DEVIATIONS * deviations[index]));
  const boundOptions = { hoverinfo: "skip", hovertemplate: undefined, connectgaps: true };
  return [
    buildLine(axis, "", computeBound(-1), { width: 0 }, boundOptions),
    buildLine(axis, "", computeBound(1), { width: 0 }, { ...boundOptions, fill: "tonexty", fillcolor: getColor("muted", "30") }),
    buildLine(axis, "expected", expected, { color: getColor("muted"), width: 1 }, { connectgaps: true }),
  ];
}

// Returns a field's series with the row that the incident's text quotes. Downsampling may have dropped that
// row, and the scorer's expected value there may be conditioned on other fields than the plot's.
function includeQuotedRow(series, cause) {
  const index = series.rows.findIndex((row) => row >= cause.row);
  const hasRow = series.rows[index] === cause.row;
  if (!hasRow && index <= 0) return series;
  const interpolate = (list) => {
    if (hasRow || list[index - 1] === null || list[index] === null) return list[index];
    const fraction = (cause.row - series.rows[index - 1]) / (series.rows[index] - series.rows[index - 1]);
    return list[index - 1] + fraction * (list[index] - list[index - 1]);
  };
  const quoted = { rows: cause.row, values: cause.value, expected: cause.expected };
  const keys = ["rows", "times", "scores", "values", "expected", "deviations"].filter((key) => series[key]);
  const updateList = (key) => [key, series[key].toSpliced(index, Number(hasRow), quoted[key] ?? interpolate(series[key]))];
  return { ...series, ...Object.fromEntries(keys.map(updateList)) };
}

// Marks the value and the expected value that the incident's text quotes.
function buildCauseMarker(axis, cause) {
  const position = axis.positions[axis.rows.indexOf(cause?.row)];
  if (!(position >= axis.range[0] && position <= axis.range[1])) return [];
  const x = axis.toPlotly(position);
  const color = getColor("red");
  const marker = { size: 9, color, symbol: ["circle", "circle-open"] };
  const y = cause.channel === "stuck" ? [cause.value] : [cause.value, cause.expected];
  return [{ name: "quoted", x: [x, x], y, mode: "lines+markers", marker, line: { color, width: 1 }, hoverinfo: "skip", cliponaxis: false }];
}

function buildFieldFigure(plot, field, stream) {
  const cause = stream.incident?.causes.find((candidate) => candidate.field === field.name && candidate.row != null);
  const series = cause ? includeQuotedRow({ ...plot, ...field }, cause) : { ...plot, ...field };
  const { values, expected, deviations } = series;
  const axis = new Axis(series);
  // A value between two gaps has no line segment, so it needs a marker.
  const markers = values.includes(null) || values.length === 1 ? { mode: "lines+markers", marker: { size: 3 } } : {};
  const data = [
    ...(expected ? buildExpectedBand(axis, expected, deviations) : []),
    buildLine(axis, "value", values, { color: getColor("blue"), width: 1.4 }, markers),
    ...buildCauseMarker(axis, cause),
  ];
  return { data, layout: buildTimeLayout(axis, {}, buildIntervalShapes(axis, stream)) };
}

function buildRelationFigure({ rows, relation: [yField, xField] }, { first_row, last_row }) {
  const isInIncident = (index) => rows[index] >= first_row && rows[index] <= last_row;
  const buildPoints = (predicate, color) => ({
    x: xField.values.filter((_, index) => predicate(index)),
    y: yField.values.filter((_, index) => predicate(index)),
    mode: "markers",
    marker: { size: 5, color: getColor(color, "99") },
    hovertemplate: "%{x:.6~g}, %{y:.6~g}<extra></extra>",
  });
  // Plotly pads the axis range only around markers, so the ellipse has invisible ones.
  const ellipse = {
    x: xField.ellipse,
    y: yField.ellipse,
    mode: "lines+markers",
    marker: { opacity: 0 },
    line: { color: getColor("text"), width: 1.2 },
    hoverinfo: "skip",
  };
  return {
    data: [buildPoints((index) => !isInIncident(index), "blue"), buildPoints(isInIncident, "red"), ellipse],
    layout: buildLayout({ fixedrange: true }, {}, { margin: { l: 40, r: 10, t: 6, b: 22 }, dragmode: false }),
  };
}

// `figures` maps each data-plot attribute to a figure. `onZoom` receives [from, to], or null for a reset.
function drawFigures(figures, onZoom) {
  for (const node of document.querySelectorAll("[data-plot]")) {
    const { data, layout } = figures[node.dataset.plot];
    Object.assign(layout, { width: node.clientWidth, height: node.clientHeight });
    const serialized = JSON.stringify([data, layout]);
    if (node.serializedFigure === serialized) continue;
    const isFirstDraw = !node.serializedFigure;
    node.serializedFigure = serialized;
    Plotly.react(node, data, layout, PLOTLY_CONFIG);
    if (isFirstDraw) {
      node.on("plotly_relayout", (change) => {
        node.serializedFigure = "stale";
        onZoom(parseZoomRange(change));
      });
    }
  }
}

function parseZoomRange(change) {
  const bounds = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
  if (bounds.includes(undefined)) return null;
  return bounds.map((bound) => (typeof bound === "string" ? parseDateTime(bound) : bound));
}
