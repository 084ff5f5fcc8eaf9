import pytest

from tests.detection.streams import StreamHarness, generate_normal_rows


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("row_count", -1, "a row count"),
        ("incident.flag_count", 2**62, "a row count"),
        ("event", 5, "event"),
        ("incident.phase", 4, "incident.phase"),
        ("calibration.period_count", 12, "calibration.period_count"),
        ("calibration.period_length", -1, "calibration.period_length"),
        ("season.day", 2**31, "season.day"),
        ("leading_field", 6, "leading_field"),
        ("next_recent_slot", 256, "next_recent_slot"),
    ],
)
def test_restore_names_the_scalar_that_is_out_of_range(name, value, message):
    harness = StreamHarness()
    harness.process(generate_normal_rows(10, field_count=6))
    scorer = harness.stream.scorer
    saved = scorer.export_state()
    saved.scalars[name] = value
    with pytest.raises(ValueError, match=f"^{message} .*out of range"):
        type(scorer)(scorer.fields, scorer.settings, saved)
