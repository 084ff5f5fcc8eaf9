// One stream: its score against the threshold, and an incident's fields against their expected values.

const ZOOM_BUTTONS = [
  { label: "Earlier", symbol: "‹", factor: 1, shift: -0.5 },
  { label: "Zoom in", symbol: "+", factor: 0.5, shift: 0 },
  { label: "Zoom out", symbol: "−", factor: 2, shift: 0 },
  { label: "Later", symbol: "›", factor: 1, shift: 0.5 },
];

// A report of a single stream has no overview, so its summary precedes the stream.
async function loadSingleStreamReport(report, address) {
  const view = await loadStreamView({ ...address, stream: report.streams[0].name });
  function render(currentAddress) {
    const { nodes: [, ...nodesBelowTitle], ...rest } = view.render(currentAddress);
    return { ...rest, nodes: [renderReportHeader(report), nodesBelowTitle, report.files.map(renderFileCard)] };
  }
  return { ...view, title: report.files[0].name, render };
}

async function loadStreamView(requestedAddress) {
  const stream = await dataSource.getStream(requestedAddress);
  const { incident, fault, plot } = stream;
  const spans = listSpans(stream);
  const isOverall = IS_REPORT && !requestedAddress.incident && !fault;
  const span = spans.find(({ id }) => id === requestedAddress.span) ?? (isOverall ? spans.at(-1) : spans[0]);
  if (span || plot) await loadPlotly();

  // The parameters that fix this selection, so that a later incident cannot replace a zoomed or paged view.
  const selection = { stream: stream.name, ...(fault ? {} : { incident: incident?.id ?? "none" }), span: span?.id };

  function render(address) {
    const scoreAxis = span && new Axis(span.series);
    const isWarmingUp = stream.state === "warming up";
    const showsScore = !isWarmingUp || incident;
    const nodes = [
      element(
        ".row",
        element("h1", stream.name),
        !IS_REPORT && renderStateBadge(stream.state),
        element("span.push-right"),
        renderChoice(IS_REPORT ? "Summary" : "All streams", getFilters(address)),
      ),
      address.incident && address.incident !== "none" && !incident && renderCard(null, element("p", "That incident is not in the history.")),
      renderHistoryError(stream),
      fault && renderFaultHeadline(fault),
      incident && renderIncidentHeadline(incident, stream.now),
      isWarmingUp && renderWarmUpCard(stream),
      element(
        ".columns",
        element(
          ".stack",
          showsScore && renderScoreCard(stream, spans, span, scoreAxis, address),
          plot?.fields.length > 0 && renderFieldsCard(stream),
          (incident || fault) && !plot && renderCard(null, element("p.muted", "Its rows were not kept.")),
          stream.model_notes?.length > 0 && renderCard("What was learnt", renderNotes(stream.model_notes)),
        ),
        element(".stack", renderSideCards(stream, { ...address, ...selection }, address)),
      ),
    ];
    return { nodes, figures: buildStreamFigures(stream, span, scoreAxis) };
  }

  return { key: `stream:${stream.name}`, title: stream.name, selection, render };
}

function buildStreamFigures(stream, span, scoreAxis) {
  const { plot, incident } = stream;
  const figures = {};
  if (span) figures.score = buildScoreFigure(scoreAxis, span.series, stream);
  if (plot?.relation) figures.relation = buildRelationFigure(plot, incident);
  plot?.fields.forEach((field, index) => {
    figures[`field-${index}`] = buildFieldFigure(plot, field, stream);
  });
  return figures;
}

// Returns the selected incident or fault, each series that omits some of the stream's rows, and all rows.
function listSpans({ series: allSeries, incident, fault, plot }) {
  const spans = [];
  if ((incident || fault) && plot?.rows.length) spans.push({ id: "incident", label: incident ? "Incident" : "Fault", series: plot });
  const overall = allSeries.at(-1);
  allSeries.slice(0, -1).forEach((series, index) => {
    const { rows, times } = series;
    if (!rows.length || rows[0] < overall.rows[0] + Math.max(overall.rows_per_bucket, series.rows_per_bucket)) return;
    const rowCount = Number((rows.at(-1) - rows[0] + 1).toPrecision(2));
    const length = times ? formatDuration(times.at(-1) - times[0]) : formatCount(rowCount, "row");
    spans.push({ id: `${index}`, label: `Last ${length}`, series });
  });
  if (overall?.rows.length) spans.push({ id: "all", label: "All", series: overall });
  return spans;
}

function renderZoomButtons(axis) {
  const renderButton = (label, content, range, isDisabled) =>
    element("button", { type: "button", "aria-label": label, title: label, "data-zoom": JSON.stringify(range), disabled: isDisabled && "" }, content);
  return element(
    ".row.zoom-buttons",
    ZOOM_BUTTONS.map(({ label, symbol, factor, shift }) =>
      renderButton(label, symbol, axis.computeZoomRange(factor, shift), factor < 1 ? axis.indices.length <= 4 : !axis.isZoomed)),
    renderButton("Reset zoom", "Reset", null, !getZoomRange()),
  );
}

function renderScoreCard(stream, spans, selectedSpan, axis, address) {
  if (!selectedSpan) {
    const reason = IS_REPORT ? "The report plots only the streams with the most incidents." : "No row has arrived since the daemon started.";
    return renderCard("Score", element("p.muted", reason));
  }
  const renderSpanChoice = (span) => renderChoice(span.label, { ...address, span: span.id, from: null, to: null }, span === selectedSpan);
  const { rowsPerPoint } = axis;
  return element(
    "section.card",
    element(".row", element("h2", "Score"), element("span.push-right"), spans.map(renderSpanChoice)),
    renderPlotContainer("score", "The score against its threshold"),
    element(
      ".row",
      renderLegendItem("red.dashed", "threshold"),
      renderLegendItem("red.area", "incident"),
      stream.labelled_intervals?.length > 0 && renderLegendItem("amber", "labelled fault"),
      rowsPerPoint > 1 && element("span.muted.small", `each point is the highest of about ${formatInteger(rowsPerPoint)} rows`),
      element("span.push-right"),
      renderZoomButtons(axis),
    ),
  );
}

function renderFieldsCard({ plot: { fields, field_count }, incident, fault }) {
  const subset = fields.length < field_count ? `: ${fields.length} of ${formatInteger(field_count)} fields` : "";
  const title = incident ? "Fields at fault" : `${fault ? "Rows of the fault" : "Latest rows"}${subset}`;
  const renderField = (field, index) => element(
    "figure",
    element(
      "figcaption",
      renderName(field.name),
      field.is_autoregressive && element("span.muted.small", " is a counter, so its expected value depends on its previous one"),
    ),
    renderPlotContainer(`field-${index}`, "Values against expected values"),
  );
  return element(
    "section.card",
    element(
      ".row",
      element("h2", title),
      element("span.push-right"),
      renderLegendItem("blue", "value"),
      fields.some((field) => field.expected) && renderLegendItem("grey.area", `expected ±${BAND_DEVIATIONS}σ`),
      incident?.causes.some((cause) => cause.row != null) && renderLegendItem("red.dot", "the row quoted above"),
    ),
    fields.map(renderField),
  );
}

function renderSideCards(stream, pinnedAddress, address) {
  const { incident, fault, plot } = stream;
  const action = !IS_REPORT && incident && stream.state !== "expired"
    && renderChoice("Show the latest rows", { stream: stream.name, incident: "none", ...getFilters(address) });
  return [
    stream.group_members.length > 0 && renderGroupCard(incident, stream.group_members, address),
    plot?.relation && renderRelationCard(plot.relation),
    incident && !IS_REPORT && renderFeedbackCard(incident),
    stream.faults && renderFaultCard(stream.faults, pinnedAddress, { selectedFault: fault }),
    renderIncidentCard("Incidents", stream.incidents, pinnedAddress, { selectedId: incident?.id, action }),
    stream.state !== "expired" && renderStreamProperties(stream),
  ];
}

function renderRelationCard([yField, xField]) {
  const renderLabel = ({ name, is_change }) => [is_change && "change in ", renderName(name)];
  return renderCard(
    [renderLabel(yField), " against ", renderLabel(xField)],
    element(
      "figure",
      element("p.muted.small", "↑ ", renderLabel(yField)),
      renderPlotContainer("relation", "Two fields against each other"),
      element(".row", element("p.muted.small.push-right", renderLabel(xField), " →")),
    ),
    element(
      ".row",
      renderLegendItem("red.dot", "in the incident"),
      renderLegendItem("blue.dot", "around it"),
      renderLegendItem("grey", "normal: each mode's 99% ellipse"),
    ),
  );
}

function renderWarmUpCard(stream) {
  return element(
    "section.card.accented.blue",
    element("h2", `Warming up: ${formatInteger(stream.learnt_count)} of ${formatInteger(stream.warmup_count)} rows`),
    renderWarmUpProgress(stream),
    element("p.muted", "Scoring starts once the stream has shown what is normal for it."),
  );
}

function renderStreamProperties(stream) {
  const properties = {
    Rows: formatInteger(stream.row_count),
    Fields: formatInteger(stream.field_count),
    Flags: formatInteger(stream.flag_count),
    Drift: stream.drift.toFixed(1),
  };
  if (!IS_REPORT) properties["Last row"] = stream.idle_seconds < 1 ? "just now" : `${formatDuration(Math.round(stream.idle_seconds))} ago`;
  return renderCard("The stream", renderProperties(properties), renderNotes(stream.notes ?? []));
}
