"""What a broker itself writes on a job that fails and is retried must not look like a cause."""

from bqflow_widget import connect
from bqflow_widget.flow.factors.comparison import in_common
from tests.support.bunqueue import eventually

ORDERS = """
    let seed = 7;
    const below = (limit) => (seed = (seed * 48271) % 2147483647) % limit;
    const orders = Array.from({ length: 300 }, (_, n) => ({
        name: "charge",
        data: { orderId: n, currency: ["EUR", "USD", "GBP", "BRL", "JPY"][below(5)] },
        opts: { attempts: 2, backoff: { type: "fixed", delay: 200 }, removeOnFail: false },
    }));
    const charge = async ({ data }) => {
        if (data.orderId % 11 === 5) throw new Error("socket hang up");
        if (data.currency === "JPY" && data.orderId % 2) throw new TypeError("cents is undefined");
    };
"""


def check(broker):
    eventually(lambda: len(broker.find(queue="pay", state=("completed", "failed"))) == 300)
    others = broker.find(queue="pay", state="completed")
    (factor,) = in_common(broker.find(error="cents"), others)
    assert (factor.field, factor.value, factor.share) == ("data.currency", "JPY", 1)
    assert in_common(broker.find(error="hang up"), others).outcome == "nothing-stands-out"


def test_on_bullmq(bull):
    bull.js(f"{ORDERS} await queue('pay').addBulk(orders); worker('pay', charge, {{ name: 'a' }});")
    check(bull.connect())


def test_on_bunqueue(latest_bunqueue):
    latest_bunqueue.official(f"""
        {ORDERS}
        const queue = new client.Queue("pay", {{ connection }});
        await queue.addBulk(orders);
        new client.Worker("pay", charge, {{ connection, concurrency: 20 }});
        for (;;) {{
            const {{ completed, failed }} = await queue.getJobCountsAsync();
            if (completed + failed === orders.length) break;
            await Bun.sleep(50);
        }}
    """)
    with connect(latest_bunqueue.url) as broker:
        check(broker)
