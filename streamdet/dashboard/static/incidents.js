// Renders incidents as text: lists, the selected incident's headline, its group, and its feedback commands.

const CHANNEL_DESCRIPTIONS = {
  level: "Values, or a combination of them, that are not normal",
  spike: "Sudden jumps",
  shift: "A lasting shift",
  noise: "More scatter than usual, given the other fields",
  stuck: "A value that has stopped changing",
  season: "Values that are not normal for the time of day or week",
};
const END_REASON_DESCRIPTIONS = {
  lasting: "It lasted so long that it was accepted as the new normal. The fault may still be present.",
  recurring: "It recurred so regularly that it was accepted as normal. The fault may still be present.",
  operator: "An operator accepted it as normal.",
  silenced: "It ended because the stream was silenced.",
  reset: "It ended because an operator reset or accepted the stream.",
  expired: "It ended because the stream expired.",
  restart: "It ended because its rows were lost in a crash. The fault may still be present.",
  replayed: "It was still open at the end of the replayed history.",
};

const isOpen = ({ event }) => event === "opened" || event === "escalated";

function getIncidentColor(incident) {
  if (isOpen(incident)) return "red";
  return incident.event === "accepted" && incident.reason !== "operator" ? "amber" : "grey";
}

function renderIncidentBadges(incident) {
  const { event, severity, mark, is_true } = incident;
  const stateLabels = IS_REPORT
    ? { opened: "open at the end", escalated: "open at the end", accepted: "accepted" }
    : { opened: "open", escalated: "escalated", closed: "ended", accepted: "accepted" };
  return [
    stateLabels[event] && renderBadge(getIncidentColor(incident), stateLabels[event]),
    severity && renderBadge(severity === "critical" ? "red" : "amber", severity),
    mark && renderBadge("blue", `marked ${mark}`),
    is_true !== undefined && renderBadge(is_true ? "green" : "amber", is_true ? "true" : "false"),
  ];
}

function renderLogCause({ field, kind, value, expected, total_count, bucket_seconds }) {
  return [
    `${kind}: `, renderName(field), " · ", element("b", formatCount(value, "line")),
    bucket_seconds > 0 && ` in ${formatDuration(bucket_seconds)}`,
    `, expected ${formatNumber(expected, 2)}`,
    total_count != null && `; ${formatInteger(total_count)} in the whole incident`,
  ];
}

function renderCause(cause) {
  if (cause.kind) return renderLogCause(cause);
  const { field, value, expected, channel } = cause;
  if (channel === "stuck") return [renderName(field), " stuck at ", element("b", formatNumber(value, 6))];
  if (value === null || expected === null) return [renderName(field)];
  const difference = Math.abs(value - expected);
  const ratio = difference / Math.abs(expected);
  const sign = value < expected ? "−" : "+";
  // Enough digits to distinguish the two values.
  const digits = clamp(2 - Math.floor(Math.log10(ratio || 1)), 4, 15);
  const percentage = ratio >= 0.001 && ratio < 10 ? `, ${sign}${formatNumber(100 * ratio, 2)}%` : "";
  return [
    renderName(field), " read ", element("b", formatNumber(value, digits)), `, expected ${formatNumber(expected, digits)} `,
    element("span.muted.nowrap", `(${sign}${formatNumber(difference)}${percentage})`),
  ];
}

const getIncidentAddress = ({ stream, id }, address) => ({ stream, incident: id, ...getFilters(address) });

function renderIncidentItem(incident, address, { showsStream, selectedId }) {
  return element(
    `a.incident.accented.${getIncidentColor(incident)}`,
    { href: formatAddress(getIncidentAddress(incident, address)), "aria-current": incident.id === selectedId },
    element(
      ".row",
      showsStream && renderName(incident.stream),
      renderIncidentBadges(incident),
      element("span.muted", `${formatIntervalStart(incident)}, for ${formatIntervalLength(incident)}`),
    ),
    incident.causes.length > 0 && element("p", renderCause(incident.causes[0])),
  );
}

function renderGroupHeading({ group, group_size, group_first_stream }) {
  const link = element("a", { href: formatAddress({ group }) }, `${formatInteger(group_size)} began together, first `, renderName(group_first_stream));
  return element("p.group-heading.small", link);
}

// `page` has total, offset, limit and items. In a list of several streams, each run of one group gets a heading.
function renderIncidentCard(title, page, address, options) {
  const renderEntry = (incident, index) => {
    const isGrouped = Boolean(options.showsStream) && incident.group_size > 1;
    const item = renderIncidentItem(incident, address, options);
    item.classList.toggle("grouped", isGrouped);
    return [isGrouped && incident.group !== page.items[index - 1]?.group && renderGroupHeading(incident), item];
  };
  return element(
    "section.card.incident-card",
    element(".row", element("h2", `${title} (${formatInteger(page.total)})`), element("span.push-right"), options.action),
    page.total > 0 ? element(".list", page.items.map(renderEntry)) : element("p.muted", "None."),
    renderPager(page, address, "incident_skip"),
  );
}

function renderHistoryError({ history_error }) {
  return history_error && element("section.card.accented.amber", element("p", `Incidents cannot be listed: ${history_error}`));
}

function renderIncidentHeadline(incident, now) {
  const formatAge = (time) => (now && time ? ` (${formatDuration(Math.round(now - time))} ago)` : "");
  const start = formatIntervalStart(incident);
  const title = isOpen(incident) && !IS_REPORT
    ? `Incident open since ${start}${formatAge(incident.first_time ?? incident.opened_at)}`
    : `Incident at ${start}, for ${formatIntervalLength(incident)}`;
  const [leadingCause] = incident.causes;
  const details = [
    !leadingCause?.kind && CHANNEL_DESCRIPTIONS[leadingCause?.channel],
    `peak score ${formatScore(incident.peak)}`,
    formatCount(incident.flags, "flag"),
    formatRowRange(incident),
  ];
  const renderExamples = ({ examples }) => examples?.length > 0 && element("pre.examples", examples.join("\n"));
  const endReason = END_REASON_DESCRIPTIONS[incident.reason];
  return element(
    `section.card.headline.accented.${getIncidentColor(incident)}`,
    element(
      ".row",
      element("h2", title),
      renderIncidentBadges(incident),
      !isOpen(incident) && element("span.muted.small", formatAge(incident.last_time ?? incident.ended_at)),
    ),
    element("", incident.causes.map((cause) => [element("p.cause", renderCause(cause)), renderExamples(cause)])),
    endReason && element("p.colored", endReason),
    element("p.muted.small", details.filter(Boolean).join(" · ")),
  );
}

function renderGroupCard(incident, members, address) {
  const renderMember = (member) => element(
    "li",
    { "aria-current": member.id === incident.id },
    element("a.name", { href: formatAddress(getIncidentAddress(member, address)) }, member.stream),
    element("span.muted", member === members[0] ? " first" : ` +${formatDuration(member.onset - members[0].onset)}`),
  );
  return renderCard(
    `${formatInteger(incident.group_size)} began together`,
    element("ol.group-members", members.map(renderMember)),
    incident.group_size > members.length && element(".row", renderChoice(`All ${formatInteger(incident.group_size)}`, { group: incident.group })),
  );
}

function renderFeedbackCard({ id }) {
  const renderCommand = (mark, explanation) => {
    const command = `streamdet mark ${id} ${mark}`;
    // Browsers provide the clipboard only over HTTPS and on localhost; a click always selects the text.
    const copyButton = navigator.clipboard && element("button.push-right", { type: "button", "data-copy": command }, "Copy");
    return element(
      "",
      element(".row", element("p.muted.small", explanation), copyButton),
      element("code.command", command),
    );
  };
  return renderCard(
    "Teach the detector",
    renderCommand("normal", "It was fine, so make it normal:"),
    renderCommand("fault", "It was a fault, so never learn it:"),
  );
}
