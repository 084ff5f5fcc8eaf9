// The horizontal axis of a series, with the zoom of the address applied.

const MAX_DRAWN_POINTS = 2048;
const MIN_MARK_FRACTION = 1 / 600; // of the visible range, so that a short interval stays visible

// A position is a row's time in epoch seconds or, if any row lacks one, its row number.
class Axis {
  constructor({ rows, times, scores }) {
    this.rows = rows;
    this.hasTimes = times !== null;
    this.positions = times ?? rows;
    const order = [...rows.keys()].sort((left, right) => this.positions[left] - this.positions[right]);
    this.extent = [this.positions[order[0]], this.positions[order.at(-1)]];
    this.range = intersectRanges(getZoomRange(), this.extent) ?? this.extent;

    // One point beyond each end of the range, so that lines reach the plot's edges.
    const start = order.findLastIndex((index) => this.positions[index] <= this.range[0]);
    const end = order.findIndex((index) => this.positions[index] >= this.range[1]);
    const visible = this.isZoomed ? order.slice(start, end + 1) : order;
    this.indices = visible.length > MAX_DRAWN_POINTS ? this.selectPeaks(visible, scores) : visible;
    this.x = this.indices.map((index) => this.toPlotly(this.positions[index]));
  }

  get isZoomed() {
    return this.range[0] > this.extent[0] || this.range[1] < this.extent[1];
  }

  get rowsPerPoint() {
    const rows = this.select(this.rows);
    return Math.round((Math.max(...rows) - Math.min(...rows) + 1) / rows.length);
  }

  // Divides the range into MAX_DRAWN_POINTS buckets, and returns the highest-scoring index of each.
  selectPeaks(indices, scores) {
    const bucketWidth = (this.range[1] - this.range[0]) / MAX_DRAWN_POINTS;
    const buckets = Map.groupBy(indices, (index) => Math.floor((this.positions[index] - this.range[0]) / bucketWidth));
    return [...buckets.values()].map((bucket) => bucket.reduce((peak, index) => (scores[index] > scores[peak] ? index : peak)));
  }

  toPlotly(position) {
    return this.hasTimes ? formatDateTime(position) : position;
  }

  select(values) {
    return this.indices.map((index) => values[index]);
  }

  // Returns the visible intervals as [start, end] in Plotly's units. Those that would touch are merged.
  getVisibleRanges(intervals) {
    const [min, max] = this.range;
    const minWidth = (max - min) * MIN_MARK_FRACTION;
    const bounds = intervals
      .map((interval) => {
        const [start, end] = this.hasTimes ? [interval.first_time, interval.last_time] : [interval.first_row, interval.last_row];
        return [start, isOpen(interval) ? this.extent[1] : end];
      })
      .filter(([start, end]) => start !== null && end !== null && start <= max && end >= min)
      .sort(([left], [right]) => left - right);
    const ranges = [];
    for (const [start, end] of bounds) {
      const previous = ranges.at(-1);
      if (previous && start <= previous[1]) previous[1] = Math.max(previous[1], end);
      else ranges.push([start, Math.max(end, start + minWidth)]);
    }
    return ranges.map((range) => range.map((position) => this.toPlotly(position)));
  }

  // Returns the range scaled by `factor` and moved by `shift` times its width, or null for the whole extent.
  computeZoomRange(factor, shift) {
    const [min, max] = this.extent;
    const width = (this.range[1] - this.range[0]) * factor;
    if (width >= max - min) return null;
    const start = clamp((this.range[0] + this.range[1] - width) / 2 + shift * width, min, max - width);
    return [start, start + width];
  }
}

// Returns null if `range` is null or does not overlap `extent`.
function intersectRanges(range, extent) {
  const intersection = range && [Math.max(range[0], extent[0]), Math.min(range[1], extent[1])];
  return intersection && intersection[0] < intersection[1] ? intersection : null;
}
