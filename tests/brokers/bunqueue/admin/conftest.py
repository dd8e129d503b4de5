from tests.creation.conftest import broker, bunqueue, latest, offline  # noqa: F401
