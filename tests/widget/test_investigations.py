"""What is clicked in an explorer is kept in its investigation, and played back from there."""

from contextlib import ExitStack
from pathlib import Path

import pytest

import bqflow_widget as bq
from bqflow_widget.demo.process import free_ports
from tests.support.bunqueue import eventually
from tests.widget.driving import our_threads, overview_of, section, send, view, widget_state
from tests.widget.methods.panels import Panel

FILE = "incident.bqflow"


class Incident:
    """A stuck order. Each `run` is one Run All of its notebook."""

    def __init__(self, either, path, stack):
        self.either, self.path, self._stack = either, path, stack
        self.order, self.charge = either.key("order", "orders"), either.key("charge")
        self.requests = []
        either.link.on_request = lambda data: self.requests.append(data)
        node = either.node
        either.add(node("order", node("charge", data={"note": "for zoe"}), queue="orders"))
        either.broker.job(self.charge).log("calling the bank")
        either.driver.drain("q", {"charge": "card declined"})

    def run(self, *, offline=False):
        eventually(lambda: not our_threads())  # A closed explorer may still be reading.
        self.requests.clear()
        if offline:
            return bq.investigation(self.path).connect()
        broker = self.either._connect(writable=True, investigation=self.path)
        return self._stack.enter_context(broker)

    @property
    def entries(self):
        return bq.investigation(self.path).entries


@pytest.fixture
def incident(either, tmp_path):
    with ExitStack() as stack:
        yield Incident(either, tmp_path / FILE, stack)


def log_of(explorer):
    assert explorer.flow is not None, explorer.error
    eventually(lambda: section(explorer, "Logs")["note"] != "Reading…")
    return section(explorer, "Logs")


def search(explorer, command="open", **fields):
    told = []
    explorer._view.send = lambda content, buffers=None: told.append(content.get("matches"))
    explorer._screen.receive({"type": command, **fields})

    def ended():
        last = next(filter(None, reversed(told)), None)
        return last and not last["work"]["label"] and last

    return eventually(ended)


def flows_of(explorer):
    assert explorer._flows.scanner.wait(60)
    return view(explorer).flows


def retry_by_clicking(explorer):
    panel = Panel(explorer, explorer._session)
    panel.click("Retry…")
    panel.click("Yes, retry")
    eventually(lambda: explorer.flow.jobs[explorer.selected].state != "failed")
    return panel


@pytest.mark.parametrize("offline", [True, False], ids=["offline", "broker up"])
def test_clicks_come_from_the_file_and_say_so(incident, explore, offline):
    first = explore(incident.run(), incident.charge)
    log, matches = log_of(first), search(first, text="zoe")
    first.tool = "flows"
    flows = flows_of(first)
    assert "calling the bank" in log["code"]
    assert view(first).toolbar["investigation"] == FILE
    assert view(first).banner["recorded"] == flows["recorded"] == matches["recorded"] == ""
    first.close()
    kept = incident.entries

    again = explore(incident.run(offline=offline), incident.charge, live=True)
    assert log_of(again) == log
    found = search(again, text="zoe")
    assert [row["job"] for row in found["rows"]] == [row["job"] for row in matches["rows"]] != []
    again.tool = "flows"
    assert flows_of(again)["groups"][0]["rows"] == flows["groups"][0]["rows"]
    again._flows._due = 0
    send(again, "rescan")
    send(again, "open_flow", root=incident.order)  # The file has this flow by another of its jobs.
    assert again.flow.root.key == incident.order
    shown = view(again)
    for part in (shown.banner, shown.inspector, flows_of(again), found):
        assert FILE in part["recorded"]
    picture = again._repr_mimebundle_()
    for words in (shown.banner["recorded"], picture["text/html"], picture["text/plain"]):
        assert FILE in words
        assert kept[0].at.strftime("%H:%M:%S") in words

    again.selected = incident.order  # Nobody has read its log.
    assert FILE in log_of(again)["note"]
    assert (incident.requests, incident.entries, again.live) == ([], kept, False)


def test_the_present_is_kept_beside_the_evidence(incident, explore):
    log_of(explore(incident.run(), incident.charge))
    incident.either.broker.job(incident.charge).retry(confirm=True)
    kept = incident.entries

    for command, fields in (("refresh", {}), ("live", {"on": True})):
        explorer = explore(incident.run(), incident.charge)
        assert explorer.flow.jobs[incident.charge].state == "failed"
        send(explorer, command, **fields)
        eventually(lambda one=explorer: not view(one).banner["recorded"])
        assert explorer.flow.jobs[incident.charge].state == "waiting"
        assert FILE not in explorer._repr_mimebundle_()["text/plain"]
        explorer.close()
    assert incident.entries[: len(kept)] == kept

    explorer = explore(incident.run(), incident.charge)
    explorer.refresh()  # A cell gets the reading that Refresh has kept.
    assert explorer.flow.jobs[incident.charge].state == "waiting"
    assert FILE in view(explorer).banner["recorded"]
    assert incident.requests == []


def test_a_click_writes_once_and_the_file_opens_alone(incident, explore):
    broker = incident.run()
    first = explore(broker, incident.charge)
    log_of(first)
    search(first, text="zoe")
    retry_by_clicking(first)
    first.close()
    broker.flows()
    [written] = broker.record

    broker = incident.run()
    again = explore(broker, incident.charge)
    again.tool = "operations"
    assert again.flow.jobs[incident.charge].state == "failed"
    Panel(again, again._session).says(written.call)
    assert (list(broker.record), incident.requests) == ([written], [])

    alone = explore(str(incident.path))
    assert alone.flow.jobs[incident.charge].state == "failed"
    answers = {}
    listed = [entry for entry in incident.entries if entry.outcome != "raised"]
    assert len(listed) == len(incident.entries) - 1  # The id box tried "zoe" as an id.
    for entry in listed:
        send(alone, "step", by=1) if answers else send(alone, "entry", number=entry.number)
        assert alone.error == ""
        assert view(alone).entries["chosen"] == entry.number
        answers.setdefault(entry.name, view(alone).entries["answer"])
    assert all(answers.values())
    assert "calling the bank" in answers["details"]
    assert written.message in answers["job.retry"]
    assert alone.tool == "flows"
    send(alone, "entry", number=next(e.number for e in incident.entries if e.name == "details"))
    assert alone.error == ""
    alone._view.send_ahead()
    assert "calling the bank" not in widget_state()
    send(alone, "entry", number=incident.entries[-1].number)
    assert alone.error == ""
    alone.show(incident.charge)  # As it was at this entry, after the retry.
    assert alone.flow.jobs[incident.charge].state == "waiting"
    assert incident.requests == []


def test_the_overview_and_its_jobs_come_from_the_file(incident, explore):
    either = incident.either
    either.add_plain("mail", "mails")
    either.driver.drain("mails", {"mail": "mailbox full"})
    first = explore(incident.run())
    problems = overview_of(first)["problems"]
    first.close()

    for source in (incident.run, lambda: incident.run(offline=True), lambda: incident.path):
        again = explore(source())
        assert (again.error, again.tool) == ("", "overview")
        shown = overview_of(again)
        assert (shown["problems"], FILE in shown["recorded"]) == (problems, True)
        assert FILE in again._repr_mimebundle_()["text/plain"]
        for key, size in (incident.charge, 2), (either.key("mail", "mails"), 1):
            send(again, "open_job", key=key, select=True)
            assert (again.selected, len(again.flow.jobs)) == (key, size)
            assert again.flow.why().blockers[0].keys == (key,)
        assert incident.requests == []
        again.close()


def test_a_file_with_a_list_of_flows_and_no_overview_opens_on_the_list(incident, explore):
    incident.run().flows()
    explorer = explore(incident.run(offline=True))
    assert explorer.tool == "flows"
    assert flows_of(explorer)["groups"][0]["rows"][0]["root"] == incident.order


def test_a_number_opens_its_job_from_the_file(incident, explore):
    incident.either.add_numbered(4711)
    for offline in (False, True):
        explorer = explore(incident.run(offline=offline), incident.charge)
        log_of(explorer)
        send(explorer, "open", text="#4711")
        eventually(lambda one=explorer: one.flow.root.id == "4711")
        assert (explorer.error, bool(view(explorer).banner["recorded"])) == ("", offline)
        explorer.close()
    assert incident.requests == []


def test_what_the_file_lacks_gives_a_short_message(incident, explore):
    log_of(explore(incident.run(), incident.charge))
    explorer = explore(bq.investigation(incident.path))
    assert explorer.flow is not None
    lacking = search(explorer, text="never searched")["work"]["error"]
    explorer.show("never-opened")
    for message in (lacking, explorer.error):
        assert FILE in message
        assert len(message) < 120
    assert explorer.flow.root.key == incident.order
    assert view(explorer).toolbar["offline"]


def test_a_cell_that_is_run_again_with_the_broker_down_shows_the_file(incident, explore):
    broker = incident.run()
    log = log_of(explore(broker, incident.charge))
    incident.either.cut_link()
    again = explore(broker, incident.charge)
    assert log_of(again) == log
    assert FILE in view(again).banner["recorded"]
    send(again, "refresh")
    assert again.error
    assert FILE in view(again).banner["recorded"]


def test_every_entry_of_the_released_format_has_words(explore):
    path = Path(__file__).parents[1] / "investigations/kept/v1.bqflow"
    explorer = explore(path)
    for entry in bq.investigation(path).entries:
        send(explorer, "entry", number=entry.number)
        assert explorer.error == "", entry
        assert view(explorer).entries["answer"], entry


def test_a_file_that_is_not_there_is_refused(explore, tmp_path):
    with pytest.raises(bq.InvalidInput, match=FILE):
        explore(tmp_path / FILE)
    assert view(explore(bq.investigation(tmp_path / FILE))).entries["rows"] == []
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("job_id", ["order", None])
def test_with_the_broker_down_the_cell_says_how_to_keep_an_investigation(explore, job_id):
    explorer = explore(f"redis://127.0.0.1:{free_ports(1)[0]}", job_id)
    assert "investigation=" in explorer._repr_mimebundle_()["text/plain"]
    shown = view(explorer)
    assert "investigation=" in (shown.work if job_id else shown.overview_work)["error"]
