"""The fields of a job's snapshot in Bunqueue 2.8 and 2.9. A preview names any other."""

_OPTIONS = """
    backoff backoffConfig continueParentOnFailure customId debounceId debounceTtl
    deduplicationExtend deduplicationReplace deduplicationTtl durable failParentOnFailure groupId
    ignoreDependencyOnFailure keepLogs lifo maxAttempts priority removeDependencyOnFailure
    removeOnComplete removeOnFail repeat sizeLimit stackTraceLimit stallTimeout tags timeout ttl
    uniqueKey
"""
_OTHERS = """
    attempts childrenCompleted childrenIds completedAt createdAt data dependsOn failedReason id
    lastHeartbeat name parentId progress progressMessage queue returnvalue runAt stacktrace
    stallCount startedAt state timeline _state
"""
KNOWN_OPTIONS = frozenset(_OPTIONS.split())
KNOWN_FIELDS = KNOWN_OPTIONS.union(_OTHERS.split())
