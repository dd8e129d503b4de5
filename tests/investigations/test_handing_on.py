"""The incident's report, and the redacted copy, from real brokers."""

import sqlite3
import zlib
from contextlib import closing, suppress

import pytest

import bqflow_widget as bq
from bqflow_widget.api.door import door_of
from bqflow_widget.api.redacted_answers import AnswerRedactor
from bqflow_widget.flow.job import LogLine
from bqflow_widget.protocols.calls import Call
from tests.support.flows import HOSTILE
from tests.support.sites import bull_site, bunqueue_site, site  # noqa: F401

DATA, ERROR = "zebrafish", "wombat"
PAYLOAD = {"email": DATA, DATA: [DATA], "country": "NL"}


def everything_in(path):
    """The file's bytes, and each of its values decompressed."""
    parts = [path.read_bytes()]
    with closing(sqlite3.connect(path)) as database:
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        for (table,) in tables:
            for row in database.execute(f"SELECT * FROM {table}"):
                parts += [zlib.decompress(value) for value in row if isinstance(value, bytes)]
    return b"\n".join(parts).decode("latin-1").lower()


def plant(site):  # noqa: F811
    def node(job_id, *children, **options):
        return site.node(job_id, *children, data=PAYLOAD, **options)

    children = [node("a"), node("ok"), node("other"), node("let", ignoreDependencyOnFailure=True)]
    site.add(
        node("P", *children, queue="p"),
        node("F", node("f", failParentOnFailure=True), queue="p"),
    )
    errors = dict.fromkeys(["a", "f", "let"], f"{ERROR} declined") | {"other": f"no {ERROR} left"}
    if site.broker.kind == "Bunqueue":
        for _ in range(5):
            job_id = site.driver.pull()
            outcome = {"error": errors[job_id]} if job_id in errors else {"result": PAYLOAD}
            site.driver.send("FAIL" if job_id in errors else "ACK", id=job_id, **outcome)
    else:
        site.driver.drain("q", errors, PAYLOAD)
        site.driver.drain("p")
    site.broker.job(site.key("a")).log(DATA)


def notebook(broker, site):  # noqa: F811
    """Gives what must be the same from a redacted copy."""
    flow = broker.flow(site.key("a"))
    child, parent = broker.job(site.key("a")), broker.job(site.key("P", "p"))
    group = next(b.error for b in flow.why().blockers if child.key in b.keys)
    found = broker.find(error=group)
    story = [flow.why().status, {b.keys for b in flow.why().blockers}, sorted(found.matches)]
    story += [len(broker.find(DATA)), len(broker.find(data={"email": DATA}))]
    story += [len(broker.find(error=ERROR)), len(found.flows()), broker.why(child.key).status]
    story += [broker.details(child.key).job.state, broker.get_flow(parent.key).root.job.key]
    story += [child.to_json()["id"], child.as_json()["name"], parent.get_dependencies_count()]
    story += [list(parent.get_children_values()), list(parent.get_ignored_children_failures())]
    story += [list(broker.doctor()), broker.refresh(flow).why().status]
    child.get_logs(), parent.get_parent_results([site.key("ok")])
    broker.job(site.key("ok")).wait_until_finished()
    with pytest.raises(bq.JobFailed):
        child.wait_until_finished()
    with pytest.raises(bq.WaitTimeout):
        broker.wait(flow, until="done", timeout=0.01)
    if broker.kind == "Bunqueue":
        story += [[entry.key for entry in broker.dlq("q").entries], broker.queues()]
        story += [broker.add_job("other", PAYLOAD), broker.health().ok]
        broker.add_cron("nightly", "other", schedule="0 0 1 1 *", data=PAYLOAD)

    data = {**parent.seen.data, "email": DATA * 2}
    story.append(parent.preview("update_data", data=data).effects)
    with pytest.raises(bq.ConfirmationRequired):
        parent.update_data(data)
    story += [parent.update_data(data, confirm=True).outcome, parent.log(DATA).outcome]
    with pytest.raises(bq.InvalidInput):
        parent.change_priority(DATA)
    story.append(broker.add({"name": "new", "queueName": "other", "data": data}).keys)

    flows = broker.flows()
    repair = broker.repair(next(g for g in flows.groups if g.flows[0].root == site.key("F", "p")))
    story.append([step.key for step in repair.steps])
    repair = broker.repair(found)
    with pytest.raises(bq.ConfirmationRequired):
        repair.run()
    result = repair.run(confirm=True, reason="INC-7", timeout=0)
    if broker.investigation.path.name == "case.bqflow":
        site.driver.drain("q", dict.fromkeys("af", f"{ERROR} again"))
    story += [result.headline, result.wait(0).failed_again]

    flow = broker.flow(site.key("f"))
    with pytest.raises(bq.ConfirmationRequired):
        broker.replay(flow, data={site.key("f"): data})
    story.append(broker.replay(flow, data={site.key("f"): data}, confirm=True).keys)
    return [*story, [(entry.action, entry.outcome) for entry in broker.record]]


def test_a_redacted_copy_holds_no_job_text_and_plays_back(site, tmp_path):  # noqa: F811
    plant(site)
    case = bq.investigation(tmp_path / "case.bqflow")
    story = notebook(site.connect(investigation=case), site)
    original = case.path.read_bytes()
    assert all(marker in everything_in(case.path) for marker in (DATA, ERROR))

    for keep_errors in (True, False):
        copy = case.redact(tmp_path / "copy.bqflow", ["country"], keep_errors=keep_errors)

        text = everything_in(copy)
        assert (DATA in text, ERROR in text, "withheld" in text) == (False, keep_errors, False)
        broker = bq.connect(investigation=copy, writable=True)
        assert notebook(broker, site) == story
        assert bq.connect(investigation=copy).flow(site.key("a")).root.data == {"country": "NL"}
        assert (ERROR in bq.investigation(copy).to_html()) == keep_errors
        assert copy.stat().st_mode & 0o077 == 0
    assert case.path.read_bytes() == original


@pytest.mark.parametrize(
    "answer", [DATA, 42, {"email": DATA}, [(DATA,)], LogLine(message=DATA), object()]
)
def test_an_answer_of_an_unknown_kind_is_withheld(answer):
    withheld = AnswerRedactor((), True).answer("a_later_call", answer)
    assert isinstance(withheld, bq.NotRecorded)


def test_no_investigation_is_overwritten(bull_site, tmp_path):  # noqa: F811
    case, other = (bq.investigation(tmp_path / name) for name in ("case", "other"))
    for each in (case, other):
        door = door_of(bull_site.connect(investigation=each))
        door.call(Call("a_later_call", {"email": DATA}), lambda: {"email": DATA})
    (tmp_path / "link").symlink_to(case.path)
    (tmp_path / "notes").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}

    for name in ("case", "link", "other", "notes"):
        with pytest.raises(bq.InvalidInput):
            case.redact(tmp_path / name)
    for write in (case.to_html, case.to_markdown):
        with pytest.raises(bq.InvalidInput):
            write(tmp_path / "link")

    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == before
    assert DATA not in everything_in(case.redact(tmp_path / "copy"))


def test_the_report_tells_what_was_seen_and_done_and_came_of_it(site, tmp_path):  # noqa: F811
    site.add(*[site.node(f"P{n}", site.node(f"a{n}", data=PAYLOAD), queue="p") for n in range(3)])
    error = f"{HOSTILE} @here at postgres://app:hunter2@db/orders"
    site.driver.drain("q", {f"a{n}": error for n in range(3)})
    case = bq.investigation(tmp_path / "case.bqflow")
    broker = site.connect(investigation=case)
    flow = broker.flow(site.key("a0"))
    for _ in range(5):
        broker.refresh(flow)
    broker.find(state="failed")
    repair = broker.repair(broker.flows())
    assert case.to_markdown().startswith("**UNRESOLVED**")
    with suppress(bq.ConfirmationRequired):
        repair.run()
    result = repair.run(confirm=True, reason="The key was rotated")
    assert case.to_markdown().startswith("**NOT CONFIRMED**")
    site.work_until(lambda: {site.state(f"P{n}", "p") for n in range(3)} == {"completed"}, "qp")
    result.wait(30)
    broker.refresh(flow)

    alone = bq.investigation(case.path)
    markdown, html = alone.to_markdown(), alone.to_html(tmp_path / "case.html").read_text()

    assert markdown.startswith("**RESOLVED**")
    tags = [line.split("**")[1] for line in markdown.splitlines() if " **" in line]
    assert tags == ["stuck", "search", "list", "write", "done"]
    for text in (markdown, html):
        assert all(each in text for each in ("key was rotated", "3 succeeded", "stuck → done"))
        assert "5 more times" in text
        assert "hunter2" not in text
        assert DATA not in text
    assert (html.count("<svg"), HOSTILE in html) == (1, False)
    assert all(
        "@here" not in part for line in markdown.split("\n") for part in line.split("`")[::2]
    )
