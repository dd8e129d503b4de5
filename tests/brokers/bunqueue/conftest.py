from tests.reading.conftest import bunqueue, connect, read  # noqa: F401
