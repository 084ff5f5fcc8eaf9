"""Times `fast_mcd`, cold and warm, against R's `covMcd` on the same rows, in CPU time."""

import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.speed.harness import measure_time
from streamdet import fast_mcd

# None of these shapes was used to choose the search's constants.
SHAPES = [
    (320, 3),
    (350, 7),
    (400, 12),
    (550, 5),
    (800, 18),
    (1_800, 7),
    (2_500, 2),
    (4_000, 50),
    (12_000, 15),
    (50_000, 11),
    (150_000, 6),
]
SEED_COUNT = 5

R_SCRIPT = """
suppressMessages(library(robustbase))
arguments <- commandArgs(TRUE)
values <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
rows <- matrix(values, ncol = as.integer(arguments[2]), byrow = TRUE)
for (seed in seq_len(as.integer(arguments[3]))) {
  set.seed(seed)
  start_time <- proc.time()
  fit <- covMcd(rows)
  seconds <- sum((proc.time() - start_time)[c("user.self", "sys.self")])
  cat(seconds, determinant(cov(rows[fit$best, ]))$modulus, "\\n")
}
"""


def generate_contaminated_rows(row_count, field_count, seed=0):
    """Return correlated normal rows, 20% of which are shifted by 5 standard deviations in every factor."""
    random = np.random.default_rng([seed, row_count, field_count])
    rows = random.normal(size=(row_count, field_count))
    rows[random.random(row_count) < 0.2] += 5
    return rows @ random.normal(size=(field_count, field_count))


def compute_log_determinant(rows):
    return np.linalg.slogdet(np.cov(rows.T))[1]


def measure_robustbase(rows):
    """Return the median seconds and log-determinant of `covMcd`, or NaN if R is not installed."""
    if not shutil.which("Rscript"):
        return np.nan, np.nan
    with tempfile.TemporaryDirectory() as directory:
        script_path = Path(directory, "measure.R")
        script_path.write_text(R_SCRIPT)
        rows_path = Path(directory, "rows")
        rows.tofile(rows_path)
        command = ["Rscript", script_path, rows_path, str(rows.shape[1]), str(SEED_COUNT)]
        output = subprocess.check_output(command, text=True)
    return np.median(np.loadtxt(output.splitlines()), axis=0)


def measure_fit(rows, **options):
    """Use wall time: the process's CPU time includes BLAS threads that spin after the rows are generated."""
    return measure_time(fast_mcd, rows, **options)


def measure_shape(row_count, field_count):
    all_rows = generate_contaminated_rows(row_count + row_count // 10, field_count)
    previous_fit = fast_mcd(all_rows[:row_count])
    rows = all_rows[-row_count:]
    cold_runs = [measure_fit(rows, seed=seed) for seed in range(SEED_COUNT)]
    warm_runs = [measure_fit(rows, start=previous_fit) for _ in range(3 * SEED_COUNT)]
    r_seconds, r_log_determinant = measure_robustbase(rows)
    results = {"rows × fields": f"{row_count:,} × {field_count}", "R, ms": f"{1000 * r_seconds:.0f}"}
    for name, runs in (("cold", cold_runs), ("warm", warm_runs)):
        seconds = statistics.median(seconds for seconds, _ in runs)
        log_determinant = statistics.median(
            compute_log_determinant(rows[fit.support]) for _, fit in runs[:SEED_COUNT]
        )
        results[f"{name}, ms"] = f"{1000 * seconds:.2f}"
        results[f"{name} × R"] = f"{r_seconds / seconds:.0f}"
        results[f"{name} log-det − R's"] = f"{log_determinant - r_log_determinant:+.3f}"
    return results


def run(only=""):
    if not shutil.which("Rscript"):
        print("Rscript is not on PATH, so the R columns are NaN. Install R with robustbase 0.99.")
    for row_count, field_count in SHAPES:
        if only in f"{row_count}x{field_count}":
            yield measure_shape(row_count, field_count)
