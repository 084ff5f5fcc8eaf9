"""Writes dashboards/*.json with Grafana's Foundation SDK: python deploy/grafana/build.py"""

from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

DATA_SOURCE = styles.DataSourceRef(type_val="prometheus", uid="${datasource}")
FLEET_SELECTOR = '{instance=~"$instance"}'
STREAM_SELECTOR = '{stream="$stream"}'
DAEMON_SELECTOR = '{job=~"(.+/)?streamdet",instance=~"$instance"}'
STREAM_DASHBOARD_URL = (
    "/d/streamdet-stream?var-stream=${__data.fields.stream:percentencode}&${__url_time_range}"
)


def create_query(expression, legend=""):
    return prometheus.Dataquery().datasource(DATA_SOURCE).expr(expression).legend_format(legend)


def create_panel(panel_type, title, width, height, queries):
    targets = [query.ref_id(ref_id) for ref_id, query in zip("ABCDEF", queries, strict=False)]
    return panel_type.Panel().title(title).datasource(DATA_SOURCE).span(width).height(height).targets(targets)


def create_thresholds(threshold, color):
    steps = [model.Threshold(None, "green"), model.Threshold(threshold, color)]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps)


def create_stat(title, expression, color="green", threshold=1):
    return (
        create_panel(stat, title, 4, 4, [create_query(expression).instant()])
        .thresholds(create_thresholds(threshold, color))
        .graph_mode(styles.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    )


def create_graph(title, expressions, unit="short", width=8):
    """`expressions` maps each legend to its PromQL."""
    queries = [create_query(expression, legend).range() for legend, expression in expressions.items()]
    legend = common.VizLegendOptions().show_legend(True).display_mode(styles.LegendDisplayMode.LIST)
    return create_panel(timeseries, title, width, 8, queries).unit(unit).legend(legend)


def create_score_graph(title, expressions, width):
    return (
        create_graph(title, expressions, width=width)
        .description("The highest score of the last minute or two. A row is flagged from 1 up.")
        .thresholds(create_thresholds(1, "red"))
        .thresholds_style(common.GraphThresholdsStyleConfig().mode(styles.GraphThresholdsStyleMode.DASHED))
        .scale_distribution(common.ScaleDistributionConfig().type(styles.ScaleDistribution.LOG).log(10))
        .axis_soft_max(2)
    )


def create_table(title, columns, width):
    """Create a table with one row for each label set. `columns` maps each heading to its PromQL."""
    queries = [
        create_query(expression).instant().format(PromQueryFormat.TABLE) for expression in columns.values()
    ]
    names = {f"Value #{ref_id}": heading for ref_id, heading in zip("ABCDEF", columns, strict=False)}
    names["Value"] = next(iter(columns))  # Grafana omits the ref ID if only one query returns data.
    organize_options = {"excludeByName": {"Time": True}, "renameByName": names}
    link = model.DynamicConfigValue("links", [{"title": "Open the stream", "url": STREAM_DASHBOARD_URL}])
    return (
        create_panel(table, title, width, 8, queries)
        .no_value("–")
        .with_transformation(model.DataTransformerConfig(id_val="merge", options={}))
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=organize_options))
        .override_by_name("stream", [link])
        .override_by_name("opened", [model.DynamicConfigValue("unit", "dateTimeFromNow")])
        .override_by_name("share", [model.DynamicConfigValue("unit", "percentunit")])
    )


def aggregate_by_field(expression):
    return f"max by (stream, field) ({expression})"


def create_causes_table(title, selector):
    opened = f"streamdet_incident_opened_timestamp_seconds{selector}"
    join_to_causes = "0 * streamdet_cause_share + ignoring (field) group_left"
    columns = {
        "share": f"streamdet_cause_share{selector}",
        "read": f"streamdet_cause_value{selector}",
        "expected": f"streamdet_cause_expected{selector}",
        "opened": f"1000 * ({join_to_causes} {opened})",
        "still open": f"{join_to_causes} streamdet_incident_open{selector}",
    }
    return create_table(
        title, {heading: aggregate_by_field(expression) for heading, expression in columns.items()}, width=16
    )


def sum_rate(metric, selector=FLEET_SELECTOR, by=""):
    return f"sum by ({by}) (rate(streamdet_{metric}_total{selector}[$__rate_interval]))"


def count_series(metric, value=1):
    return f"count(streamdet_{metric}{FLEET_SELECTOR} == {value}) or vector(0)"


def create_label_variable(name, metric):
    return (
        dashboard.QueryVariable(name)
        .datasource(DATA_SOURCE)
        .query(f"label_values({metric}, {name})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )


def create_dashboard(name, title, variable, panels):
    links = dashboard.DashboardLink("streamdet").type(model.DashboardLinkType.DASHBOARDS).tags(["streamdet"])
    builder = (
        dashboard.Dashboard(f"streamdet: {title}")
        .uid(f"streamdet-{name}")
        .tags(["streamdet"])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(links.keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
        .with_variable(variable)
    )
    for panel_id, panel in enumerate(panels, 1):
        builder.with_panel(panel.id(panel_id))
    return builder


def create_fleet_dashboard():
    # Evaluated once for the whole range; a plain topk would plot every stream that was ever in the top ten.
    top_streams = f"topk(10, max_over_time(streamdet_score{FLEET_SELECTOR}[$__range] @ end()))"
    queues = {
        "rows, for a fit": f"sum(streamdet_backlog_rows{FLEET_SELECTOR})",
        "longest backlog, in seconds": f"max(streamdet_backlog_seconds{FLEET_SELECTOR})",
        "messages, for a reader": f"sum(streamdet_output_waiting_messages{FLEET_SELECTOR})",
    }
    panels = [
        create_stat("Open incidents", count_series("incident_open"), "red"),
        create_stat("Changes to confirm", count_series("change_unconfirmed"), "orange"),
        create_stat("Gone quiet", count_series("stream_quiet"), "orange"),
        create_stat("Warming up", count_series("stream_ready", value=0), "blue"),
        create_stat("Streams", f"sum(streamdet_streams{FLEET_SELECTOR})"),
        create_stat("Daemons down", f"count(up{DAEMON_SELECTOR} == 0) or vector(0)", "red"),
        create_causes_table("Open and recent incidents, by cause", FLEET_SELECTOR),
        create_table(
            "Furthest drift",
            {"drift": f"topk(20, max by (stream) (streamdet_drift{FLEET_SELECTOR}))"},
            width=8,
        ),
        create_score_graph(
            "The ten highest scores",
            {"{{stream}}": f"streamdet_score{FLEET_SELECTOR} and {top_streams}"},
            width=16,
        ),
        create_graph("Open incidents", {"open": count_series("incident_open")}),
        create_graph("Rows a second", {"rows": sum_rate("rows"), "flagged": sum_rate("flags")}),
        create_graph(
            "Refused and lost, a second",
            {"{{reason}}": sum_rate("rejected", by="reason") + " > 0", "lost": sum_rate("lost_rows")},
        ),
        create_graph(
            "Main loop busy",
            {"{{instance}}": f"1 - {sum_rate('idle_seconds', by='instance')}"},
            "percentunit",
        )
        .min(0)
        .max(1),
        create_graph("Waiting", queues, width=6),
        create_graph(
            "Fits a second", {"done": sum_rate("refits"), "failed": sum_rate("refit_failures")}, width=6
        ),
        create_graph(
            "Memory", {"{{instance}}": f"process_resident_memory_bytes{DAEMON_SELECTOR}"}, "bytes", width=6
        ),
        create_graph(
            "Age of the saved state",
            {"{{instance}}": f"time() - streamdet_last_save_timestamp_seconds{FLEET_SELECTOR}"},
            "s",
            width=6,
        ),
    ]
    instances = (
        create_label_variable("instance", "streamdet_build_info")
        .multi(True)
        .include_all(True)
        .all_value(".*")
    )
    return create_dashboard(
        "fleet",
        "fleet and health",
        instances.current(model.VariableOption(text="All", value="$__all")),
        panels,
    )


def create_stream_dashboard():
    def select_metric(metric):
        return f"max(streamdet_{metric}{STREAM_SELECTOR})"

    def select_cause_metric(name):
        return aggregate_by_field(f"streamdet_cause_{name}{STREAM_SELECTOR}")

    panels = [
        create_stat("Incident open", select_metric("incident_open"), "red"),
        create_stat("Score", select_metric("score"), "red").decimals(2),
        create_stat("Change to confirm", f"{select_metric('change_unconfirmed')} or vector(0)", "orange"),
        create_stat("Drift", select_metric("drift"), "orange", threshold=5).decimals(1),
        create_stat("Gone quiet", select_metric("stream_quiet"), "orange"),
        create_stat("Warming up", f"1 - {select_metric('stream_ready')}", "blue"),
        create_causes_table("The latest incident, by cause", STREAM_SELECTOR),
        create_graph("Causes' shares", {"{{field}}": select_cause_metric("share")}, "percentunit"),
        create_score_graph("Score", {"score": select_metric("score")}, width=16),
        create_graph(
            "Causes at the peak",
            {
                "{{field}}": select_cause_metric("value"),
                "{{field}}, expected": select_cause_metric("expected"),
            },
            "none",
        ),
        create_graph(
            "Rows a second",
            {"rows": sum_rate("rows", STREAM_SELECTOR), "flagged": sum_rate("flags", STREAM_SELECTOR)},
        ),
        create_graph("Drift from the reference", {"drift": select_metric("drift")}),
        create_graph(
            "Incidents so far",
            {"opened": select_metric("incidents_total"), "accepted": select_metric("accepted_total")},
        ),
    ]
    incidents = (
        dashboard.AnnotationQuery().name("Incidents").datasource(DATA_SOURCE).icon_color("red").enable(True)
    )
    incidents.expr(f"{select_metric('incident_open')} > 0").title_format("Incident")
    return create_dashboard(
        "stream", "one stream", create_label_variable("stream", "streamdet_rows_total"), panels
    ).annotation(incidents)


def render_dashboards():
    encoder = JSONEncoder(sort_keys=True, indent=1)
    builders = {"fleet.json": create_fleet_dashboard(), "stream.json": create_stream_dashboard()}
    return {name: encoder.encode(builder.build()) + "\n" for name, builder in builders.items()}


if __name__ == "__main__":
    for name, text in render_dashboards().items():
        (Path(__file__).parent / "dashboards" / name).write_text(text)
