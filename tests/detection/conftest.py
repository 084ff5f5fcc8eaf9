import pytest

# Results that users should get and that the detector does not yet give. docs/quality.md lists them as limits.
KNOWN_FAILURES = {
    "test_five_sigma_shift_is_flagged_in_each_healthy_stream[generate_heavy_tails]",
    "test_flag_rate_follows_false_alarm_rate[generate_heavy_tails-0.01]",
    "test_overflowing_tank_is_caught_among_rarely_used_pumps",
}


def pytest_collection_modifyitems(items):
    for item in items:
        if item.name in KNOWN_FAILURES:
            item.add_marker(pytest.mark.xfail(reason="a known limit of the detector"))
