import pytest


@pytest.fixture(autouse=True)
def only_loopback_requests(monkeypatch):
    """pooch downloads through `requests`."""
    import requests

    send = requests.Session.send

    def guarded(session, request, **options):
        assert request.url.startswith("http://127.0.0.1:"), f"a test asked for {request.url}"
        return send(session, request, **options | {"proxies": {}})

    monkeypatch.setattr(requests.Session, "send", guarded)
