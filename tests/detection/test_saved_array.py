import numpy as np
import pytest

from streamdet.detection.saved_array import SavedArray

RECORD = np.dtype([("count", np.int32), ("mean", np.float64, (2,))], align=True)
SAVED = SavedArray.from_array(np.array([(1, (2, 3)), (4, (5, 6))], RECORD))


@pytest.mark.parametrize("dtype", [RECORD, [("mean", np.float64, (2,)), ("count", np.int32)]])
def test_records_load_with_any_member_order_and_padding(dtype):
    records = SAVED.to_array(np.dtype(dtype), (2,))
    assert records.dtype == dtype
    assert records["count"].tolist() == [1, 4]
    assert records["mean"].tolist() == [[2, 3], [5, 6]]


@pytest.mark.parametrize("member", [("total", np.int32), ("count", np.float32), ("mean", np.float64, (3,))])
def test_member_with_another_name_type_or_shape_is_rejected(member):
    with pytest.raises(ValueError, match=member[0]):
        SAVED.to_array(np.dtype([member]), (2,))
