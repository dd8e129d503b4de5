"""Mocks of the services that take alarms, on loopback. Each refuses what its service refuses."""

import html
import json
import re
import threading
import uuid
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from apprise.plugins import jira, opsgenie
from requests.adapters import HTTPAdapter

SECRET = "s3cret"
URLS = {
    "pagerduty": f"pagerduty://{SECRET}routing@{SECRET}key",
    "opsgenie": f"opsgenie://{SECRET}key/@ann/@bob",
    "jira": f"jira://{SECRET}key",
    "discord": f"discord://1234567890/{SECRET}token",
    "slack": f"slack://T1234/B1234/{SECRET}token",
    "slack-blocks": f"slack://T1234/B1234/{SECRET}token?blocks=yes",
    "teams": f"workflow://teams.invalid/flow1/{SECRET}signature",
    "telegram": f"tgram://123456789:{SECRET}token/1001",
    "webhook": f"json://hook:{SECRET}@webhook.invalid/{SECRET}",
}


class Refused(Exception):
    pass


def within(limit, text):
    """Counted as JavaScript and Java do, where an emoji is two."""
    if not 0 < len(text.encode("utf-16-le")) // 2 <= limit:
        raise Refused
    return text


class Services(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.shown = defaultdict(list)  # By service, the text of each message that it took.
        self.requests = []
        self.incidents = {}  # Those that are open, by service and key.
        self.fault = lambda service, payload: None  # Gives a status, "hang" or "drop".
        self.released = threading.Event()

    def pagerduty(self, event, _):
        key = within(255, event.get("dedup_key") or uuid.uuid4().hex)
        if event["event_action"] == "resolve":
            self.incidents.pop(("pagerduty", key), None)
            return None
        payload = event["payload"]
        self.incidents.setdefault(("pagerduty", key), payload)
        details = payload.get("custom_details", {}).values()
        return "\n".join([within(1024, payload["summary"]), *details])

    def opsgenie(self, alert, url):
        if url.path.endswith("/close"):
            if parse_qs(url.query)["identifierType"] == ["alias"]:
                self.incidents.pop(("opsgenie", url.path.split("/")[-2]), None)
            return None
        text = f"{within(130, alert['message'])}\n{within(15_000, alert['description'])}"
        alias = within(512, alert.get("alias") or uuid.uuid4().hex)
        self.incidents.setdefault(("opsgenie", alias), alert)
        return text

    jira = opsgenie

    def discord(self, message, _):
        return within(2000, message["content"])

    def slack(self, message, _):
        (attachment,) = message["attachments"]
        if "blocks" not in attachment:
            return html.unescape(f"{attachment['title']}\n{within(40_000, attachment['text'])}")
        limits = {"header": 150, "section": 3000}
        blocks = [block for block in attachment["blocks"] if block["type"] in limits]
        texts = [within(limits[block["type"]], block["text"]["text"]) for block in blocks]
        return html.unescape("\n".join(texts))

    def teams(self, message, _):
        within(28_000, json.dumps(message))
        blocks = message["attachments"][0]["content"]["body"]
        return "\n".join(block["text"] for block in blocks if "text" in block)

    def telegram(self, message, _):
        text = re.sub(r"</?(b|i|code|pre)>", "", message["text"])
        if re.search(r"[<>]|&(?!(lt|gt|amp|quot|#\d+|#x\w+);)", text):
            raise Refused
        return within(4096, html.unescape(text))

    def webhook(self, message, _):
        return f"{message['title']}\n{message['message']}"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, url = self.server, urlsplit(self.path)
        service = next((name for name in URLS if name in url.path.split("/")[1]), "webhook")
        payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append((service, payload))
        status = server.fault(service, payload)
        if status == "hang":
            server.released.wait()
        if status in ("hang", "drop"):
            return
        try:
            if not status and (text := getattr(server, service)(payload, url)):
                server.shown[service].append(text)
        except Refused:
            status = 400
        self.send_response(status or 200)
        self.end_headers()
        self.wfile.write(b"ok" if service == "slack" else b'{"requestId": "1"}')

    def log_message(self, *_):
        pass


@contextmanager
def mock_services(monkeypatch):
    """Every request of Apprise's comes here, whichever host it names."""
    with Services() as server:
        here, send = f"http://127.0.0.1:{server.server_port}", HTTPAdapter.send

        def send_here(adapter, request, **options):
            if not request.url.startswith(here):
                request.url = f"{here}/{request.url.partition('://')[2]}"
            return send(adapter, request, **options | {"proxies": {}})

        monkeypatch.setattr(HTTPAdapter, "send", send_here)
        monkeypatch.setattr("apprise.url.URLBase.throttle", lambda *_, **__: None)
        monkeypatch.setitem(opsgenie.OPSGENIE_API_LOOKUP, "us", f"{here}/opsgenie/v2/alerts")
        monkeypatch.setitem(jira.JIRA_API_LOOKUP, "us", f"{here}/jira/v2/alerts")
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.released.set()
            server.shutdown()
