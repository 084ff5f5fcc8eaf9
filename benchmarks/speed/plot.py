"""Plots the speed ratios as bar charts."""

from matplotlib.figure import Figure


def plot_speed_ratios(tables, path):
    """`tables` holds the rows of each speed table by its name."""
    rate_rows = [*tables.get("throughput", []), *tables.get("interfaces", [])]
    panels = {
        "cold fast_mcd, × R's covMcd": {
            row["rows × fields"]: row["cold × R"] for row in tables.get("estimator", [])
        },
        "rows per second, × river's HalfSpaceTrees": {row["case"]: row["× river"] for row in rate_rows},
    }
    figure = Figure(figsize=(14, 8), layout="constrained")
    for axes, (title, ratios) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        labels = [name.replace("`", "") for name in ratios]
        bars = axes.barh(labels, [float(ratio) - 1 for ratio in ratios.values()], left=1, color="#2b6cb0")
        axes.bar_label(bars, list(ratios.values()), padding=3)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set(title=title, xscale="log", xlim=(0.1, 1000))
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=90)
