// Formats numbers, durations and times. A report uses UTC, as `replay` does; the live page uses local time.

const IS_REPORT = document.getElementById("report-data") !== null;
const MIN_EPOCH_SECONDS = -6e10;
const MAX_EPOCH_SECONDS = 2e11;
const TIME_ZONE_NAME = IS_REPORT
  ? "UTC"
  : new Intl.DateTimeFormat("en", { timeZoneName: "short" }).formatToParts().find((part) => part.type === "timeZoneName").value;

const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
const formatInteger = (number) => Math.round(number).toLocaleString("en");
const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;

function formatNumber(number, significantDigits = 3) {
  if (number === null) return "?";
  const magnitude = Math.abs(number);
  let text;
  if (magnitude >= 1e12 || (magnitude > 0 && magnitude < 1e-4)) text = number.toExponential(significantDigits - 1);
  else if (magnitude >= 10 ** significantDigits) text = formatInteger(number);
  else text = number.toLocaleString("en", { maximumSignificantDigits: significantDigits });
  return text.replace(/^-/, "−");
}

// A score below 1 is rounded down, so that it is never shown as the threshold.
function formatScore(score) {
  if (score === null) return "∞";
  if (score < 1) return (Math.floor(score * 100) / 100).toFixed(2);
  return score < 1e5 ? formatNumber(score) : score.toExponential(0);
}

function formatDuration(seconds) {
  if (seconds < 10) return `${formatNumber(Math.max(seconds, 0), 2)} s`;
  const units = [[86400, "days"], [3600, "h"], [60, "min"], [1, "s"]];
  const [unitSeconds, unit] = units.find(([unitSeconds]) => seconds >= 2 * unitSeconds);
  return `${formatInteger(seconds / unitSeconds)} ${unit}`;
}

// Returns "YYYY-MM-DD hh:mm:ss.sss", which is also Plotly's date format.
function formatDateTime(epochSeconds) {
  const date = new Date(Math.round(clamp(epochSeconds, MIN_EPOCH_SECONDS, MAX_EPOCH_SECONDS) * 1000));
  const offsetMilliseconds = IS_REPORT ? 0 : date.getTimezoneOffset() * 60_000;
  return new Date(date - offsetMilliseconds).toISOString().slice(0, -1).replace("T", " ");
}

// The inverse of formatDateTime. Plotly omits trailing components that are zero.
function parseDateTime(text) {
  const template = "0000-01-01 00:00:00.000";
  const padded = text.slice(0, template.length) + template.slice(text.length);
  return Date.parse(padded.replace(" ", "T") + (IS_REPORT ? "Z" : "")) / 1000;
}

// The live page omits today's date.
function formatTime(epochSeconds) {
  const text = formatDateTime(epochSeconds).slice(0, 19);
  const today = formatDateTime(Date.now() / 1000).slice(0, 10);
  return !IS_REPORT && text.startsWith(today) ? text.slice(11) : text;
}

// An interval is an incident or a labelled fault: first_row, last_row, first_time and last_time.
function formatIntervalStart({ first_time, opened_at, first_row }) {
  const time = first_time ?? opened_at;
  return time == null ? `row ${formatInteger(first_row)}` : formatTime(time);
}

function formatIntervalLength({ first_time, last_time, first_row, last_row }) {
  const hasDuration = first_time !== null && last_time > first_time;
  return hasDuration ? formatDuration(last_time - first_time) : formatCount(last_row - first_row + 1, "row");
}

const formatRowRange = ({ first_row, last_row }) => `rows ${formatInteger(first_row)} to ${formatInteger(last_row)}`;
