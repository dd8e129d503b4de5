"""A flow that a replay has replaced raises no alarm."""

from tests.histories.test_monitor import once


def test_the_alarm_ends_though_no_job_of_the_old_flow_has_changed(app, tmp_path, receiver):
    location, tcp = str(tmp_path / "flows.db"), getattr(app.driver, "tcp", None)
    app.stuck_orders([1])
    once(app, location, "--notify", receiver.url)
    operator = app.connect(writable=True, **({"tcp": tcp} if tcp else {}))
    operator.replay(operator.flow("order-1"), confirm=True)
    app.finish("pay")
    app.finish()
    once(app, location, "--notify", receiver.url)
    assert [message["type"] for message in receiver.messages] == ["failure", "warning"]
    assert "replaced by a replay" in receiver.messages[1]["title"]
