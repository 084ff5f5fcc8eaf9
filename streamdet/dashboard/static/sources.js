// Loads the data and Plotly, from the daemon or from the report's own file. Both sources have two methods,
// getOverview(address) and getStream(address), whose results have the same shape.

const REQUEST_TIMEOUT_MS = 10_000;
const STREAM_PAGE_SIZE = 50;
const LIST_PAGE_SIZE = 20;

class NotFoundError extends Error {}

// Caches the promise of `load`, unless it is rejected.
function memoize(load) {
  let promise = null;
  return () => (promise ??= load().catch((error) => {
    promise = null;
    throw error;
  }));
}

function decompressElement(id) {
  const bytes = Uint8Array.from(atob(document.getElementById(id).textContent), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream, { headers: { "Content-Type": "text/javascript" } });
}

const loadPlotly = memoize(async () => {
  const src = IS_REPORT ? URL.createObjectURL(await decompressElement("plotly-source").blob()) : "plotly.js";
  await new Promise((resolve, reject) => {
    const script = element("script", { src });
    script.onload = resolve;
    script.onerror = () => reject(new Error("the plotting library did not load"));
    document.head.append(script);
  });
});

async function fetchJson(path, parameters) {
  const response = await fetch(`api/${path}?${formatQuery(parameters)}`, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  if (response.ok) return response.json();
  const message = (await response.text()).trim();
  throw response.status < 500 ? new NotFoundError(message) : new Error(message);
}

const daemonSource = {
  getOverview: ({ search, state, group, skip, incident_skip }) => fetchJson("overview", { search, state, group, skip, incident_skip }),
  getStream: ({ stream, incident, incident_skip }) => fetchJson("stream", { stream, incident, incident_skip }),
};

function computeCumulativeSums(deltas) {
  let sum = 0;
  return deltas.map((delta) => (sum += delta));
}

// The inverse of encode_positions in cli/replay/report.py.
function decodePositions({ row_deltas, microsecond_deltas }) {
  const times = microsecond_deltas && computeCumulativeSums(microsecond_deltas).map((microseconds) => microseconds / 1e6);
  return { rows: computeCumulativeSums(row_deltas), times };
}

function decodeIntervals(encodedBounds) {
  const { rows, times } = decodePositions(encodedBounds);
  return Array.from({ length: rows.length / 2 }, (_, index) => ({
    first_row: rows[2 * index],
    last_row: rows[2 * index + 1],
    first_time: times?.[2 * index] ?? null,
    last_time: times?.[2 * index + 1] ?? null,
  }));
}

const loadReport = memoize(async () => {
  const report = await decompressElement("report-data").json();
  for (const details of report.stream_details) {
    details.series = [{ ...decodePositions(details.positions), scores: details.scores }];
    details.labelled_intervals = decodeIntervals(details.fault_bounds);
  }
  return report;
});

// Without `requestedOffset`, returns the page that contains `selectedItem`.
function paginate(items, requestedOffset, limit, selectedItem = null) {
  const index = Number(requestedOffset ?? items.indexOf(selectedItem)) || 0;
  const offset = Math.floor(clamp(index, 0, Math.max(items.length - 1, 0)) / limit) * limit;
  return { total: items.length, offset, limit, items: items.slice(offset, offset + limit) };
}

const getGroupMembers = (report, group) =>
  report.incidents.filter((incident) => incident.group === group).toSorted((left, right) => left.onset - right.onset);

const reportSource = {
  async getOverview({ search = "", group, skip, incident_skip, fault_skip }) {
    const report = await loadReport();
    const matchesSearch = (name) => name.toLowerCase().includes(search.trim().toLowerCase());
    const incidents = group ? getGroupMembers(report, group) : report.incidents;
    return {
      report,
      streams: paginate(report.streams.filter(({ name }) => matchesSearch(name)), skip, STREAM_PAGE_SIZE),
      incidents: paginate(incidents.filter(({ stream }) => matchesSearch(stream)), incident_skip, LIST_PAGE_SIZE),
      faults: report.faults && paginate(report.faults.filter(({ stream }) => matchesSearch(stream)), fault_skip, LIST_PAGE_SIZE),
    };
  },

  async getStream(address) {
    const report = await loadReport();
    const name = address.stream ?? report.incidents.find(({ id }) => id === address.incident)?.stream;
    const summary = report.streams.find((stream) => stream.name === name);
    if (!summary) throw new NotFoundError(`this report does not include ${name ?? address.incident}`);
    const details = report.stream_details.find((stream) => stream.name === name);
    const largestFirst = report.incidents.filter(({ stream }) => stream === name);
    const incidents = largestFirst.toSorted((left, right) => left.first_row - right.first_row);
    const faults = report.faults?.filter(({ stream }) => stream === name);
    const fault = faults?.find(({ first_row }) => `${first_row}` === address.fault);
    const key = fault ? fault.incident : address.incident;
    const incident = key || fault ? incidents.find(({ id, first_row }) => id === key || `${first_row}` === key) : largestFirst[0];
    return {
      series: [],
      ...summary,
      ...details,
      incident,
      fault,
      plot: incident ? report.plots[incident.id] : fault?.plot,
      group_members: incident?.group_size > 1 ? getGroupMembers(report, incident.group).slice(0, LIST_PAGE_SIZE) : [],
      incident_intervals: incidents,
      incidents: paginate(incidents, address.incident_skip, LIST_PAGE_SIZE, incident),
      faults: faults && paginate(faults, address.fault_skip, LIST_PAGE_SIZE, fault),
    };
  },
};

const dataSource = IS_REPORT ? reportSource : daemonSource;
