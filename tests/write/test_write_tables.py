import numpy as np
import pyarrow as pa
import pytest

import tfrecord_mnist as tm


def written(tmp_path, table, **options):
    path = tm.write_features(tmp_path / "t.tfrecords", table, **options).path
    return [{k: np.asarray(v).tolist() for k, v in each.items()} for each in tm.Records(path)]


def test_data_frame_is_written_with_its_gaps_dates_and_named_index(tmp_path):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(
        {
            "id": [7, 3],
            "x": [1.5, np.nan],
            "n": pd.array([None, 2**60 + 1], "Int64"),
            "kind": pd.Categorical(["a", None]),
            "at": pd.to_datetime(["2020-01-02 03:04:05", None]).as_unit("s"),
            "took": pd.to_timedelta([None, "1.5s"]),
        }
    )
    expected = [
        {"id": 7, "x": 1.5, "kind": "a", "at": "2020-01-02 03:04:05"},
        {"id": 3, "n": 2**60 + 1, "took": 1.5},
    ]

    assert written(tmp_path, frame.set_index("id")) == expected
    assert written(tmp_path, frame.iloc[[1, 0, 0]], num_shards=2)[:2] == expected[::-1]
    with pytest.raises(ValueError, match="no one type"):
        written(tmp_path, pd.DataFrame({"a": [1, "x"]}))


def test_arrow_table_keeps_lists_tensors_and_structs(tmp_path):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(8.0).reshape(2, 2, 2))
    table = pa.table({"t": tensors, "o": [[{"c": 1}, {"c": 2}], []]})

    assert written(tmp_path, table, pad_to={"o/c": 2}) == [
        {"t": [[0, 1], [2, 3]], "o/c": [1, 2], "o/c_count": 2},
        {"t": [[4, 5], [6, 7]], "o/c": [0, 0], "o/c_count": 0},
    ]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (pa.table({"a": [[1, None]]}), "gap inside a list"),
        (pa.table([[1], [2]], ["a", "a"]), "Two columns"),
        (pa.table({"a": pa.array([], pa.int8())}), "no examples"),
    ],
)
def test_what_would_be_lost_is_refused(tmp_path, table, words):
    with pytest.raises(ValueError, match=words):
        written(tmp_path, table)


def test_a_series_is_a_table_of_one_column(tmp_path):
    pd = pytest.importorskip("pandas", minversion="3")  # An older Series offers no Arrow stream.

    assert written(tmp_path, pd.Series([3, 4], name="n")) == [{"n": 3}, {"n": 4}]
