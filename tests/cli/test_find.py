import json

import pytest


def test_a_field_leads_to_the_job_and_its_flow(bqflow, demo):
    result = bqflow("find", demo.url, "--data", "order=1043", "--state=failed", "--flows")
    assert result.exit_code == 0
    assert "charge-1043" in result.stdout
    assert "data.order: 1043" in result.stdout
    assert "STUCK" in result.stdout


def test_json_names_the_matching_field(bqflow, demo):
    found = json.loads(bqflow("find", "charge-1043", "--json", BQFLOW_URL=demo.url).stdout)
    assert found["complete"]
    matches = {job["key"]: job["match"] for job in found["jobs"]}
    assert matches["charge-1043"] == {"field": "id", "excerpt": "charge-1043"}


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        (["nobody"], 8, "No match among"),
        (["nobody", "--scan-limit=3"], 6, "raise --scan-limit"),
        ([], 2, "Say what to find"),
        (["two", "words"], 2, "Put quotes around"),
        (["--data=order"], 2, "a path and a value"),
    ],
)
def test_the_exit_code_tells_no_match_from_no_answer(bqflow, demo, words, code, said):
    result = bqflow("find", demo.url, *words)
    assert result.exit_code == code
    assert said in result.output
