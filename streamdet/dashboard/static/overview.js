// The overview: all streams by priority, the incidents, and the daemon's health or a report's summary.

const STATES = {
  incident: { color: "red", label: "in an incident" },
  changed: { color: "amber", label: "change to confirm" },
  quiet: { color: "amber", label: "gone quiet" },
  scoring: { color: "green", label: "scoring" },
  "warming up": { color: "blue", label: "warming up" },
  off: { color: "grey", label: "switched off" },
  silenced: { color: "grey", label: "silenced" },
};
const SPARKLINE = { width: 130, height: 26, thresholdY: 14, amplitude: 12 };

let previousHealth = null;

const renderStateBadge = (state) => renderBadge(STATES[state]?.color ?? "grey", state);

async function loadOverview(requestedAddress) {
  const overview = await dataSource.getOverview(requestedAddress);
  const { report, counts, health } = overview;
  const rates = health && computeRates(health, overview.now);
  const isEmpty = counts && !Object.values(counts).some(Boolean);

  function render(address) {
    const healthCard = health && renderHealthCard(health, rates, overview.now);
    if (isEmpty && overview.incidents.total === 0) return { nodes: [renderFirstRowCard(health.inputs), healthCard] };
    const incidentTitle = address.group ? "Incidents that began together" : IS_REPORT ? "Incidents, largest first" : "Incidents";
    const action = address.group && renderChoice("All incidents", getFilters(address));
    const nodes = [
      report ? renderReportHeader(report) : renderStateTiles(overview, address),
      renderHistoryError(overview),
      element("input", { type: "search", placeholder: "Find a stream", "aria-label": "Find a stream", value: address.search }),
      element(
        address.state || address.search ? ".columns" : ".columns.incidents-first",
        element(".stack", renderStreamCard(overview.streams, address), report?.files.map(renderFileCard)),
        element(
          ".stack",
          overview.faults && renderFaultCard(overview.faults, address, { showsStream: true }),
          renderIncidentCard(incidentTitle, overview.incidents, address, { showsStream: true, action }),
          healthCard,
        ),
      ),
    ];
    return { nodes };
  }

  const liveTitle = isEmpty ? "no streams yet" : counts?.incident ? `${formatInteger(counts.incident)} open` : "";
  return { key: "overview", title: report?.files[0].name ?? liveTitle, render };
}

function renderStateTiles({ counts, health }, { search, state: selectedState }) {
  const renderContent = (count, label) => [element("b", formatInteger(count)), element("span.muted.small", label)];
  const renderTile = ([state, count]) => element(
    `a.card.tile.${STATES[state].color}${count ? "" : ".zero"}`,
    { href: formatAddress({ search, state: state !== selectedState && state }), "aria-current": state === selectedState },
    renderContent(count, STATES[state].label),
  );
  const warningCount = health.notes.length;
  const warningTile = element(`.card.tile.amber${warningCount ? "" : ".zero"}`, renderContent(warningCount, "daemon warnings"));
  return element("nav.tiles", Object.entries(counts).map(renderTile), warningTile);
}

function renderStreamCard(page, address) {
  const header = element(
    "tr",
    element("th", "Stream"),
    element("th", IS_REPORT ? "Incidents" : "State"),
    element("th", IS_REPORT ? "Score" : "Latest rows"),
    element("th.number", { title: `The highest score${IS_REPORT ? "" : " of the last minute or two"}; the threshold is 1` }, "Peak"),
    ["Rows", "Flags", "Drift"].map((label) => element("th.number.wide-only", label)),
  );
  const table = element("table", element("thead", header), element("tbody", page.items.map((stream) => renderStreamRow(stream, address))));
  const stateLabel = STATES[address.state] ? `: ${STATES[address.state].label}` : "";
  return element(
    "section.card.stream-card",
    element(
      ".row",
      element("h2", `Streams${stateLabel} (${formatInteger(page.total)})`),
      element("span.push-right"),
      address.state && renderChoice("All states", { search: address.search }),
    ),
    renderPager(page, address, "skip"),
    page.total > 0 ? table : element("p.muted", "No stream matches."),
  );
}

function formatStateDetail(stream) {
  switch (stream.state) {
    case "incident":
    case "changed":
      return stream.cause;
    case "scoring":
      return stream.is_frozen && "frozen";
    case "quiet":
      return `for ${formatDuration(stream.idle_seconds)}`;
    case "warming up":
      return `${formatInteger(stream.learnt_count)} of ${formatInteger(stream.warmup_count)}`;
    default:
      return null;
  }
}

const renderWarmUpProgress = (stream) => element("progress", { value: stream.learnt_count, max: stream.warmup_count });

function renderStreamRow(stream, address) {
  const isWarmingUp = stream.state === "warming up";
  const state = IS_REPORT && !isWarmingUp
    ? renderBadge(stream.incident_count ? "red" : "green", formatInteger(stream.incident_count))
    : [renderStateBadge(stream.state), " ", element("span.muted.small.wide-only.truncated", formatStateDetail(stream))];
  return element(
    "tr",
    element("td", element("a.name", { href: formatAddress({ stream: stream.name, ...getFilters(address) }) }, stream.name)),
    element("td.nowrap", state),
    element("td", isWarmingUp ? renderWarmUpProgress(stream) : renderSparkline(stream.sparkline)),
    element(stream.score >= 1 ? "td.number.colored.red" : "td.number", stream.score ? formatScore(stream.score) : "–"),
    [formatInteger(stream.row_count), formatInteger(stream.flag_count), stream.drift.toFixed(1)].map((text) => element("td.number.wide-only", text)),
  );
}

// The threshold has the same height in every sparkline.
function renderSparkline(scores) {
  const { width, height, thresholdY, amplitude } = SPARKLINE;
  const points = scores.flatMap((score, index) => {
    const x = (width * index) / Math.max(scores.length - 1, 1);
    const y = thresholdY - amplitude * Math.tanh(Math.log(score) / 2);
    return score === null ? [] : `${x.toFixed(1)},${y.toFixed(1)}`;
  });
  return element(
    "svg.sparkline",
    { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", "aria-hidden": true },
    element("line", { x1: 0, x2: width, y1: thresholdY, y2: thresholdY }),
    element("polyline", { points: points.join(" ") }),
  );
}

// Returns null for the first sample.
function computeRates(health, now) {
  const previous = previousHealth;
  if (!previous || now - previous.now > 1) previousHealth = { ...health, now };
  const computeRate = (counter) => Math.max(health[counter] - previous[counter], 0) / (now - previous.now);
  return previous && { rowsPerSecond: computeRate("row_count"), busyFraction: Math.max(1 - computeRate("idle_seconds"), 0) };
}

function renderHealthCard(health, rates, now) {
  const renderErrorCount = (count) => element(count ? "span.colored.amber" : "span", formatInteger(count));
  const formatMegabytes = (bytes) => formatNumber(bytes / 2 ** 20);
  const properties = {
    "Rows a second": rates ? formatNumber(rates.rowsPerSecond) : "…",
    "Main loop busy": rates ? `${formatInteger(100 * rates.busyFraction)}%` : "…",
    "Rows refused": renderErrorCount(health.rejected_count),
    "Rows lost": renderErrorCount(health.lost_count),
    "Waiting for a fit": formatCount(health.backlog_count, "row"),
    "Streams' memory": `${formatMegabytes(health.memory_bytes)} of ${formatMegabytes(health.memory_limit_bytes)} MB`,
    "State saved": `${formatDuration(Math.round(now - health.saved_at))} ago`,
    Release: health.version,
  };
  return renderCard("The daemon", renderProperties(properties), renderNotes(health.notes));
}

function renderFirstRowCard(inputs) {
  const jsonInput = inputs.find(({ socket, format, bind }) => socket === "pull" && format === "json" && bind);
  const endpoint = jsonInput?.endpoint.replace(/\/\/(\*|0\.0\.0\.0):/, `//${location.hostname}:`);
  const inputList = inputs.map((input) => `${input.endpoint} (${input.socket}, ${input.format})`).join(", ");
  return renderCard(
    "No rows yet",
    element("p", "The daemon is waiting at ", element("code", inputList), "."),
    jsonInput && [
      element("p", "Send a first row from Python:"),
      element("pre", `from streamdet import Sender\n\nwith Sender(${JSON.stringify(endpoint)}) as sender:\n    sender.send("pump-1", {"flow": 32.0, "amps": 1.33})`),
      element("p", "Or send a file, or a simulated plant:"),
      element("pre", `streamdet send readings.csv --to ${endpoint}\nstreamdet demo --to ${endpoint}`),
    ],
    element("p.muted", "A stream appears here with its first row."),
  );
}
