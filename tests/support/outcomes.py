"""Short forms of a flow's findings and verdict, to compare."""


def errors(flow):
    return {finding.code for finding in flow.findings if finding.severity == "error"}


def finding(flow, code):
    (found,) = [finding for finding in flow.findings if finding.code == code]
    return found


def outcome(flow):
    """The status, then each blocker's cause and keys."""
    verdict = flow.why()
    return (verdict.status, *[(b.cause, *sorted(b.keys)) for b in verdict.blockers])


def actions(blocker):
    return [(r.action, r.key, r.ready) for r in blocker.remedies if r.action and not r.alternative]
