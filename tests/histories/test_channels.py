"""Each service takes every message, and shows other people's text as text."""

import ast
import re
from uuid import UUID

import pytest
from markdown_it import MarkdownIt

from bqflow_widget.histories.channels import Channel
from bqflow_widget.histories.fitting import inert_code
from bqflow_widget.histories.messages import Message
from tests.support.services import SECRET, URLS

OPENS = "import bqflow_widget as bq; bq.explore(bq.history('/var/lib/my_flows.db'), 'order-1')"
PRISMA = (
    "Invalid `prisma.order.create()` invocation in /app/node_modules/@prisma/client/index.js:41:7 "
    "{ data: { total: 12, + customer: { connect?: CustomerWhereUniqueInput | <null> } } } & "
) * 3
RAISED = Message("a" * 16, "raised", "3 jobs in pay failed: declined", ("Retry them.",), OPENS)
CLEARED = Message("a" * 16, "cleared", "Cleared: 3 jobs in pay failed", resolves=True)


def rendered(markdown):
    """Its text, and the kinds of thing in it."""
    blocks = [block.children for block in MarkdownIt().parse(markdown) if block.children]
    text = "\n".join("".join(token.content or "\n" for token in block) for block in blocks)
    return text, {token.type for block in blocks for token in block}


def read(services, name):
    text = services.shown[name.partition("-")[0]][-1]
    return rendered(text)[0] if name in ("discord", "teams") else text


@pytest.mark.parametrize("name", URLS)
def test_a_long_message_keeps_its_title_its_first_line_and_the_line_that_opens_it(services, name):
    channel = Channel(URLS[name])
    for error in (PRISMA, "💥" * 400, "支払い" * 133, "*_&<" * 100, "\ud83d\0" * 200):
        title = f"1,200 jobs in pay failed: {error}"[:200]
        lines = ("They hold up 40 flows.", *[error[:400]] * 120)
        assert channel.send(RAISED._replace(title=title, lines=lines), set()) is None
        text = read(services, name)
        assert text.startswith("1,200 jobs in pay failed: ")
        assert "They hold up 40 flows." in text
        assert text.endswith(OPENS)
    assert len(services.requests) == 5


@pytest.mark.parametrize("name", URLS)
def test_a_title_alone_is_sent(services, name):
    assert Channel(URLS[name]).send(RAISED._replace(lines=(), opens=""), set()) is None
    assert RAISED.title in read(services, name)


@pytest.mark.parametrize("name", URLS)
def test_an_error_neither_links_nor_mentions(services, name):
    error = "[pay](https://e.invalid) ![](https://e.invalid) <https://e.invalid|pay> <!here> @here"
    lines = (error, "[1]: https://e.invalid", "See [this][1], at postgres://app:hunter2@db/shop")
    opens = OPENS.replace("order-1", error)
    Channel(URLS[name]).send(RAISED._replace(title=error, lines=lines, opens=opens), set())
    (text,) = services.shown[name.partition("-")[0]]
    assert not rendered(text)[1] & {"link_open", "image", "html_inline"}
    assert not re.search("<[!h]|@here|hunter2", text)
    assert "[pay](https://e.invalid)" in read(services, name).replace("\u200b", "")
    assert ast.dump(ast.parse(read(services, name).splitlines()[-1])) == ast.dump(ast.parse(opens))


def test_a_command_is_whole_or_absent():
    command = "bqflow overview postgresql://app@db/shop"
    assert inert_code(command) == command
    assert inert_code("bqflow show '<!channel>'") == ""


@pytest.mark.parametrize("room", [160, 300])
def test_a_short_service_never_gets_half_of_the_line_that_opens_it(services, monkeypatch, room):
    monkeypatch.setattr("apprise.plugins.custom_json.NotifyJSON.body_maxlen", room)
    monkeypatch.setattr("apprise.plugins.custom_json.NotifyJSON.title_maxlen", 0)
    Channel(URLS["webhook"] + "?overflow=split").send(RAISED._replace(lines=(PRISMA,)), set())
    ((_, sent),) = services.requests
    assert len(sent["message"]) <= room
    assert sent["message"].startswith(f"{RAISED.title}\nInvalid `prisma.order.create()`")
    assert sent["message"].endswith(OPENS if room == 300 else "…")


@pytest.mark.parametrize("name", ["pagerduty", "opsgenie", "jira"])
def test_an_alarm_is_one_incident_which_only_its_own_ending_resolves(services, name):
    def open_after(message):
        assert Channel(URLS[name]).send(message, set()) is None  # As after a restart.
        return sorted(key[-1] for _, key in services.incidents)

    assert open_after(CLEARED) == []
    assert open_after(RAISED) == ["a"]
    assert open_after(RAISED._replace(kind="grew", title="30 jobs in pay failed")) == ["a"]
    assert open_after(RAISED._replace(alarm="b" * 16)) == ["a", "b"]
    assert open_after(RAISED._replace(kind="ended", title="30 jobs were deleted")) == ["a", "b"]
    assert open_after(CLEARED) == ["b"]
    assert open_after(Message("b" * 16, "ended", "They were replayed", resolves=True)) == []


def test_no_option_makes_pagerduty_open_an_incident_for_a_cleared_alarm(services):
    channel = Channel(URLS["pagerduty"] + "?action=trigger&dedup=all&+team=shop")
    for message in (RAISED, CLEARED, RAISED._replace(alarm="b" * 16, kind="summary")):
        channel.send(message, set())
    (incident,) = services.incidents.values()
    assert (incident["summary"], incident["severity"]) == (RAISED.title, "warning")
    assert incident["custom_details"]["team"] == "shop"


@pytest.mark.parametrize(
    ("url", "key", "action", "resolved"),
    [
        (f"goalert://webhook.invalid/{UUID(int=1, version=4)}", "dedup", "action", "close"),
        ("pagertree://int_0123456789", "id", "event_type", "resolve"),
        ("signl4://key1", "X-S4-ExternalID", "X-S4-Status", "resolved"),
        ("splunk://route@key1", "entity_id", "message_type", "RECOVERY"),
    ],
)
def test_other_pagers_are_told_which_incident_ended(services, url, key, action, resolved):
    services.fault = lambda *_: 200
    channel = Channel(url)
    for message in (RAISED, CLEARED, RAISED._replace(alarm="b" * 16)):
        assert channel.send(message, set()) is None
    first, cleared, other = (payload for _, payload in services.requests)
    assert first[key] == cleared[key] != other[key]
    assert first.get(action) == other.get(action) != cleared[action] == resolved


def test_opsgenie_gets_all_responders_in_one_alert(services):
    Channel(URLS["opsgenie"]).send(RAISED, set())
    (alert,) = services.incidents.values()
    assert [each["username"] for each in alert["responders"]] == ["ann", "bob"]


@pytest.mark.parametrize("name", URLS)
def test_a_failure_says_why_and_quotes_no_credential(services, name):
    channel = Channel(URLS[name])
    for fault, why in ((403, "403"), (503, "503"), ("drop", "connection")):
        services.fault = lambda *_, fault=fault: fault
        for message in (RAISED, CLEARED):
            reason = channel.send(message, set()).reason
            assert why in reason
            assert SECRET not in reason
