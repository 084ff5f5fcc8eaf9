import os
import signal
import time
from importlib import import_module
from pathlib import Path

import click

from benchmarks.detectors import DETECTORS
lazy from benchmarks import ablation, detection, scenarios
lazy from benchmarks.speed.harness import SCALE_VARIABLE
lazy from benchmarks.speed.plot import plot_speed_ratios

SPEED_MODULES = [
    "estimator",
    "sklearn_classes",
    "throughput",
    "interfaces",
    "footprint",
    "formats",
    "tables",
    "service",
    "fleet",
    "delivery",
    "page",
    "spark",
]


class CaseTimeoutError(Exception):
    """Not a TimeoutError, since that is an OSError, which a wait for the daemon suppresses."""


def print_table(rows):
    """Print a Markdown table as its rows are produced, and return them."""
    printed_rows = []
    for row in rows:
        if not printed_rows:
            click.echo(f"\n| {' | '.join(row)} |\n|{' --- |' * len(row)}")
        click.echo(f"| {' | '.join(row.values())} |")
        printed_rows.append(row)
    return printed_rows


@click.group()
def main():
    """Measure speed and detection quality, side by side with other libraries."""


def generate_rows_with_timeout(rows, timeout_seconds):
    """Yield from `rows`, and raise CaseTimeoutError if one takes longer than `timeout_seconds`."""

    def raise_timeout(*_):
        raise CaseTimeoutError(f"a case took over {timeout_seconds} s")

    signal.signal(signal.SIGALRM, raise_timeout)
    try:
        signal.alarm(timeout_seconds)
        for row in rows:
            signal.alarm(timeout_seconds)
            yield row
    finally:
        signal.alarm(0)


@main.command("speed")
@click.argument("module_names", metavar="[TABLE]...", nargs=-1, type=click.Choice(SPEED_MODULES))
@click.option("--only", default="", help="Run only the cases whose name contains this text.")
@click.option(
    "--scale",
    type=click.FloatRange(0, min_open=True),
    default=1.0,
    help="Multiply the amount of input by this. A small value only checks that the cases run.",
)
@click.option(
    "--timeout",
    "timeout_seconds",
    default=120,
    show_default=True,
    help="Abandon a table when one case takes more seconds than this; 0 for no limit.",
)
@click.option("--plot", "plot_path", type=click.Path(), help="Plot the speed ratios to this file.")
def measure_speed(module_names, only, scale, timeout_seconds, plot_path):
    """Time the named tables, or all of them. Requires Linux."""
    os.environ[SCALE_VARIABLE] = str(scale)
    tables = {}
    abandoned_names = []
    for name in module_names or SPEED_MODULES:
        start_time = time.monotonic()
        rows = import_module(f"benchmarks.speed.{name}").run(only)
        try:
            tables[name] = print_table(generate_rows_with_timeout(rows, timeout_seconds))
        except CaseTimeoutError as error:
            click.echo(error, err=True)
            abandoned_names.append(name)
        click.echo(f"\n{name}: {time.monotonic() - start_time:.0f} s", err=True)
    if plot_path:
        plot_speed_ratios(tables, plot_path)
    if abandoned_names:
        raise click.ClickException(f"these tables are incomplete: {', '.join(abandoned_names)}")


directory_type = click.Path(exists=True, file_okay=False, path_type=Path)
set_option = click.option("--set", "set_names", multiple=True, help="Use only this set; repeatable.")
seeds_option = click.option(
    "--seeds", "seed_count", default=5, show_default=True, help="Runs of each scenario."
)


def create_detector_option(default_names):
    return click.option(
        "--detector",
        "detector_names",
        multiple=True,
        type=click.Choice(list(DETECTORS)),
        default=default_names,
        show_default=True,
        help="Repeatable.",
    )


@main.command("quality")
@click.argument("directory", type=directory_type)
@create_detector_option(default_names=list(DETECTORS))
@set_option
def measure_quality(directory, detector_names, set_names):
    """Evaluate detectors on the labelled data sets in DIRECTORY.

    Each set is a subdirectory with `NAME.csv.gz` files that have a `label` column and may have a `time`
    column, and `judged_from.json` with each series' first judged row. Optional files are `row_interval.txt`
    (such as `5min`) for series without times, and `NAME.causes.txt` with lines such as `100-180:1,5,6`.

    Every third series of `judged_from.json` is held back from tuning, and is also reported apart.
    """
    directories = detection.list_set_directories(directory, set_names)
    for table in detection.create_comparison_tables(directories, detector_names):
        print_table(table)
    if "streamdet" in detector_names:
        print_table(detection.create_cause_table(directories))


@main.command("ablation")
@click.argument("directory", type=directory_type, required=False)
@click.option("--only", default="", help="Run only the variants whose name contains this text.")
@set_option
@seeds_option
def measure_ablation(directory, only, set_names, seed_count):
    """Remove each part of the method, on generated scenarios and on the labelled sets in DIRECTORY.

    A scenario's cell is the share of faults caught in time, and the false incidents per run.
    """
    directories = detection.list_set_directories(directory, set_names) if directory else []
    print_table(ablation.create_ablation_table(directories, seed_count, name_filter=only))


@main.command("scenarios")
@create_detector_option(default_names=["streamdet"])
@seeds_option
def measure_scenarios(detector_names, seed_count):
    """Evaluate detectors on the two held-out operating scenarios."""
    print_table(scenarios.create_scenario_table(detector_names, seed_count))


if __name__ == "__main__":
    main()
