"""One order's jobs, where each handler adds the next."""

import json

import bqflow_widget as bq
from bqflow_widget.api.flow import analysis_of
from bqflow_widget.widget.inspector_model import inspector_model
from tests.support.bunqueue import eventually

# As bullmq-otel does, with the context in an AsyncLocalStorage.
TRACED_SHOP = """
const store = new (await import("node:async_hooks")).AsyncLocalStorage();
const nothing = () => {};
const span = { setAttribute: nothing, setAttributes: nothing, addEvent: nothing, end: nothing,
    recordException: nothing, setSpanOnContext: (context) => context };
const telemetry = {
    tracer: { startSpan: () => span },
    contextManager: {
        active: () => store.getStore() ?? {},
        with: (context, work) => store.run(context, work),
        getMetadata: (context) => JSON.stringify(context),
        fromMetadata: (_, metadata) => JSON.parse(metadata),
    },
};
const traced = new bullmq.Queue("q", { connection, telemetry });
worker("q", async ({ data }) => {
    if (data.step === 2) throw new Error("Request failed with status code 401");
    await traced.add("job", { step: data.step + 1 }, { delay: data.step * 200 });
}, { telemetry });
for (const id of traces) {
    const context = { traceparent: `00-${id}-00f067aa0ba902b7-01` };
    await store.run(context, () => traced.add("job", { step: 0 }));
}
while ((await traced.getFailedCount()) < traces.length) await new Promise((r) => setTimeout(r, 20));
await traced.close();
"""
TRACE, OTHER = "4bf92f3577b34da6a3ce929d0e0e4736", "0af7651916cd43dd8448eb211c80319c"


def test_a_trace_id_leads_to_the_jobs_that_its_handlers_added(bull):
    bull.js(TRACED_SHOP, traces=[TRACE, OTHER])
    broker = bull.connect()
    found = broker.find(TRACE)
    assert {match.field for match in found.matches.values()} == {"trace id"}
    steps = {job.key: job.data["step"] for job in found}
    timeline = found.timeline()
    assert [steps[step.job.key] for step in timeline] == [0, 1, 2]
    assert timeline.trace_ids == (TRACE,)
    assert timeline.verdict.blockers[0].keys == (timeline[-1].job.key,)

    flow = broker.flow(timeline[-1].job.key)
    sections = inspector_model(analysis_of(flow), flow.root, None, "")["sections"]
    assert ("Trace id", TRACE) in [fact for section in sections for fact in section["facts"]]
    assert TRACE in flow.to_markdown()
    assert f"<code>{TRACE}</code>" in flow.to_html()


def test_plain_jobs_and_a_flow_share_a_timeline_that_plays_back(site, tmp_path):
    order = {"order": "A-77"}
    site.add(site.node("accept", queue="front", data=order))
    site.driver.drain("front")
    site.add(site.node("close", site.node("charge", data=order), queue="orders", data=order))
    site.driver.drain("q", {"charge": "card declined"})
    eventually(lambda: site.state("charge") == "failed")

    def story():
        case = bq.investigation(tmp_path / "case.bqflow")
        return site.connect(investigation=case).find("A-77").timeline()

    timeline = story()
    assert [step.job.id for step in timeline] == ["accept", "charge", "close"]
    assert timeline[1].gap.total_seconds() > 0
    assert (timeline.verdict.status, timeline.complete) == ("stuck", True)
    assert "card declined" in json.dumps(timeline._repr_mimebundle_())
    site.broker.job(site.key("charge")).retry(confirm=True)
    assert repr(story()) == repr(timeline)
