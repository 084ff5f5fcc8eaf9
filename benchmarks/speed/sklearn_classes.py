"""Times the drop-in `MinCovDet` and `EllipticEnvelope` against scikit-learn's own."""

import statistics

from sklearn import covariance

from benchmarks.speed.estimator import compute_log_determinant, generate_contaminated_rows
from benchmarks.speed.harness import measure_time
from streamdet.integrations import sklearn as integration

CASES = [
    ("MinCovDet", 300, 4),
    ("MinCovDet", 2_000, 8),
    ("MinCovDet", 10_000, 16),
    ("EllipticEnvelope", 2_000, 8),
    ("EllipticEnvelope", 50_000, 8),
]


def measure_class(class_name, row_count, field_count):
    rows = generate_contaminated_rows(row_count, field_count)
    original = getattr(covariance, class_name)(random_state=0)
    replacement = getattr(integration, class_name)(random_state=0).fit(rows)
    original_seconds, _ = measure_time(original.fit, rows)
    seconds = statistics.median(measure_time(replacement.fit, rows)[0] for _ in range(5))
    original_log_determinant = compute_log_determinant(rows[original.raw_support_])
    log_determinant = compute_log_determinant(rows[replacement.raw_support_])
    return {
        "class": class_name,
        "rows × fields": f"{row_count:,} × {field_count}",
        "scikit-learn, ms": f"{1000 * original_seconds:.0f}",
        "streamdet, ms": f"{1000 * seconds:.1f}",
        "× scikit-learn": f"{original_seconds / seconds:.0f}",
        "log-det − scikit-learn's": f"{log_determinant - original_log_determinant:+.3f}",
    }


def run(only=""):
    for class_name, row_count, field_count in CASES:
        if only in f"{class_name} {row_count}x{field_count}":
            yield measure_class(class_name, row_count, field_count)
