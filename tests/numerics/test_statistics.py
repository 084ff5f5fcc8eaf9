import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamdet.numerics.statistics import select_kth_smallest


@given(
    st.lists(st.floats(allow_nan=False) | st.sampled_from([0.0, 1.0, 2.0]), min_size=1, max_size=90),
    st.floats(allow_nan=False),
)
def test_selection_matches_sorting_for_any_initial_pivot(values, initial_pivot):
    actual = [select_kth_smallest(np.array(values), k, initial_pivot) for k in range(1, len(values) + 1)]
    assert actual == sorted(values)
