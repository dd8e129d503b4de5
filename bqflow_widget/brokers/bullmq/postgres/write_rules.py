"""How writes differ on PostgreSQL. This loads without the extra."""

from bqflow_widget.brokers.bullmq.write_rules import WRITE_RULES
from bqflow_widget.protocols.action import NeverOffered

_PAUSE = NeverOffered(
    "pause", "It stops every flow on the queue. Pause it with the client that your workers use."
)
_RETRY_ERASES = (
    "On PostgreSQL, a retry erases the job's error, all its stack traces and the times of its last "
    "run. To keep them, save a snapshot first."
)

POSTGRES_WRITE_RULES = WRITE_RULES._replace(
    retry_relinks=lambda child, parent: False,
    retry_erases=_RETRY_ERASES,
    never_offered=(_PAUSE,),
)
