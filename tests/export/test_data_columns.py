"""Paths of the jobs' data as columns."""

import pytest

import bqflow_widget as bq
from bqflow_widget.flow.data_paths import only_paths, value_at
from tests.support.flows import flow_of

ORDER = {
    "customer": {"country": "DE", "password": "hunter2!"},
    "items": [{"sku": "a"}, {"sku": "b"}],
    "body": '{"type": "paid", "api_key": "k-123456"}',
    "app.version": 3,
    "data": {"id": 7},
    "gift": False,
}
PATHS = {
    "customer.country": "DE",
    "items.sku": ("a", "b"),
    "items.1.sku": "b",
    "body.type": "paid",
    "app.version": 3,
    "data.id": 7,
    "gift": False,
    "customer.password": "***",
    "body.api_key": "***",
    "customer": {"country": "DE", "password": "***"},
}


def table_of(*payloads, data):
    keys = [f"j{n}" for n in range(len(payloads))]
    flow = flow_of(
        {"P": None} | dict.fromkeys(keys, "P"), data=dict(zip(keys, payloads, strict=True))
    )
    return flow.to_pandas(data=data).loc[keys]


def test_paths_are_those_of_a_search_and_credentials_are_masked():
    row = table_of(ORDER, data=list(PATHS)).iloc[0]
    assert {path: row[f"data.{path}"] for path in PATHS} == PATHS


def test_a_kept_path_is_found_again():
    kept = only_paths(PATHS, ORDER)
    assert [value_at(path, kept) for path in PATHS] == [value_at(path, ORDER) for path in PATHS]


@pytest.mark.parametrize("pasted", [" gift\n", '"gift",', "data.gift", ("gift", "gift")])
def test_a_pasted_path_gives_the_same_column(pasted):
    assert table_of(ORDER, data=pasted).equals(table_of(ORDER, data=["gift"]))


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (["a", None], "string"),
        ([1, None], "Int64"),
        ([1, 2.5], "Float64"),
        ([True, None], "boolean"),
        ([1, "1"], "object"),
        ([2**63, 1], "object"),
        ([2**53 + 1, 0.5], "object"),
    ],
)
def test_a_column_has_the_type_that_keeps_its_values(values, dtype):
    column = table_of(*[{"n": value} for value in values], "text", data="n")["data.n"]
    assert str(column.dtype) == dtype
    assert list(column.dropna()) == [value for value in values if value is not None]


def test_a_path_that_no_job_has_is_pointed_out():
    with pytest.warns(UserWarning, match="'custmer'.*'customer'") as warned:
        assert table_of(ORDER, data="custmer")["data.custmer"].isna().all()
    assert warned[0].filename == __file__


@pytest.mark.parametrize("data", [{"tenant": "acme"}, 7, [""], [1], map(str, range(10**9))])
def test_what_is_no_list_of_paths_is_refused(data):
    with pytest.raises(bq.InvalidInput, match="path"):
        table_of(ORDER, data=data)
