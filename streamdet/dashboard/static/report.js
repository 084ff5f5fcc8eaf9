// The parts that only a report has: its summary, how its files were read, labelled faults and the sweep.

function renderReportHeader({ files, properties, notes, sweep }) {
  const renderTimes = (text) =>
    text.split(/( to )/).map((part, index) => (index % 2 ? part : element("span.nowrap", part.replace(/[TZ]/g, " "))));
  const times = properties.times && { times: renderTimes(properties.times) };
  const warnings = [...notes, ...files.flatMap((file) => file.warnings.map((warning) => `${file.name}: ${warning}`))];
  return [
    element("h1", files[0].name, files.length > 1 && ` and ${formatInteger(files.length - 1)} more`),
    renderCard(null, renderProperties({ ...properties, ...times }, "dl.long")),
    warnings.length > 0 && element("section.card.accented.amber", element("h2", "Warnings"), renderNotes(warnings)),
    sweep && renderSweepCard(sweep),
  ];
}

const renderFileCard = ({ name, properties }) => renderCard(`How ${name} was read`, renderProperties(properties, "dl.long"));

function renderSweepCard([header, ...rows]) {
  const renderRow = (tag, cells) => element("tr", cells.map((cell) => element(`${tag}.number`, cell)));
  const table = element("table.sweep", element("thead", renderRow("th", header)), element("tbody", rows.map((row) => renderRow("td", row))));
  return renderCard("Other sensitivities", element(".scrollable", table));
}

function formatFaultOutcome({ incident, delay_rows, delay_seconds, was_scored, peak }) {
  if (!incident) return was_scored ? `its highest score was ${formatScore(peak)}` : "its rows were not scored";
  if (delay_rows === 0) return "no delay";
  return `delay ${formatCount(delay_rows, "row")}${delay_seconds ? ` (${formatDuration(delay_seconds)})` : ""}`;
}

const getFaultColor = (fault) => (fault.incident ? "green" : "red");
const renderFaultBadge = (fault) => renderBadge(getFaultColor(fault), fault.incident ? "caught" : "missed");

function renderFaultCard(page, address, { showsStream, selectedFault }) {
  const renderItem = (fault) => element(
    `a.fault.accented.${getFaultColor(fault)}`,
    { href: formatAddress({ stream: fault.stream, fault: fault.first_row, ...getFilters(address) }), "aria-current": fault === selectedFault },
    element(
      ".row",
      showsStream && renderName(fault.stream),
      renderFaultBadge(fault),
      element("span.muted", `${formatIntervalStart(fault)}, for ${formatIntervalLength(fault)}`),
    ),
    element("p", formatFaultOutcome(fault)),
  );
  return renderCard(
    `Labelled faults (${formatInteger(page.total)})`,
    page.total > 0 ? element(".list", page.items.map(renderItem)) : element("p.muted", "None."),
    renderPager(page, address, "fault_skip"),
  );
}

function renderFaultHeadline(fault) {
  return element(
    `section.card.fault-headline.accented.${getFaultColor(fault)}`,
    element(".row", element("h2", `Labelled fault at ${formatIntervalStart(fault)}, for ${formatIntervalLength(fault)}`), renderFaultBadge(fault)),
    element("p.muted.small", `${formatFaultOutcome(fault)} · ${formatRowRange(fault)}`),
  );
}
