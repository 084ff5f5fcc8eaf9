"""Masking and template mining."""

import numpy as np
import pytest

from benchmarks.generated_logs import USER_NAMES
from benchmarks.log_grouping import assign_templates, compute_grouping_accuracy


@pytest.mark.parametrize(
    ("message", "template"),
    [
        ("sent 1.5 MB to 10.0.0.1:80 in 3 ms", "sent <*> to <*> in <*>"),
        ("wrote /var/lib/shop for ann@example.org", "wrote <*> for <*>"),
        ("session=9f8e-77 state=open", "session=<*> state=open"),
        ("call from 10.0.0.1 () ended", "call from <*> ended"),
        ("dropped blocks 1 2 3 4", "dropped blocks <*>"),
    ],
)
def test_values_are_masked(message, template):
    assert assign_templates([message]) == [template]


def test_merge_also_updates_the_template_of_earlier_events():
    assert set(assign_templates([f"mail sent to {name} today" for name in USER_NAMES])) == {
        "mail sent to <*> today"
    }


def test_outcome_words_are_never_merged():
    outcomes = ["succeeded", "failed", "started", "stopped", "cancelled", "ok", "TIMEOUT"]
    lines = [f"the nightly job {word}" for word in USER_NAMES + outcomes]
    assert assign_templates(lines)[len(USER_NAMES) :] == lines[len(USER_NAMES) :]


def test_few_variants_are_not_merged():
    lines = [f"lost the connection to {peer}" for peer in ("database", "cache", "broker")]
    assert assign_templates(lines) == lines


@pytest.mark.parametrize("form", ["login rejected for user {} from 10.0.0.1", "sent the invoice to {}"])
@pytest.mark.parametrize("name", ["ann lee", "Mary Jane O'Neil", "jean de la fontaine"])
def test_parameter_of_several_words_is_one_parameter(form, name):
    assert len(set(assign_templates([form.format(value) for value in [*USER_NAMES, name]]))) == 1


def test_parameter_may_have_fewer_words_than_before():
    names = [*(f"{name} {name}son" for name in USER_NAMES), "zoe"]
    assert len(set(assign_templates([f"the parcel for {name} left the depot" for name in names]))) == 1


@pytest.mark.parametrize(
    ("name", "template_count"), [("alfred sterling", 1), ("ann locked", 2), ("ann by cron", 2)]
)
def test_outcome_or_phrase_is_not_part_of_a_name(name, template_count):
    lines = [f"login for user {value} from 10.0.0.1" for value in [*USER_NAMES, name]]
    assert len(set(assign_templates(lines))) == template_count


def test_grouping_accuracy_on_public_logs(public_data):
    accuracies = [compute_grouping_accuracy(path) for path in (public_data / "logs").glob("*.templates.csv")]
    assert len(accuracies) == 6
    assert np.mean(accuracies) >= 0.965
