"""Where Celery sends steps."""

import subprocess

import pytest
from redis import Redis

from betatron.cli.programs import installed
from betatron.cli.stack import free_port
from betatron.jobs.broker import Broker, Message


@pytest.fixture
def tls_redis(tmp_path):
    """The URL of a server, and its self-signed certificate."""
    programs, port = installed("redis-server") / "bin", free_port()
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    sign = ["req", "-x509", "-nodes", "-subj", "/CN=redis", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([programs / "openssl", *sign, "-keyout", key, "-out", certificate], check=True)
    options = {"bind": "127.0.0.1", "port": 0, "tls-port": port, "tls-auth-clients": "no", "save": ""}
    options |= {"tls-key-file": key, "tls-cert-file": certificate}
    flags = [word for name, value in options.items() for word in (f"--{name}", str(value))]
    with subprocess.Popen([programs / "redis-server", *flags], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("Ready to accept" in line for line in server.stdout)
            yield f"rediss://127.0.0.1:{port}", certificate
        finally:
            server.terminate()


def test_nothing_goes_to_a_server_whose_certificate_is_not_trusted(tls_redis):
    url, certificate = tls_redis
    Broker(f"{url}/0").send([Message(1, "madx", 0, deadline=1.0)])
    assert Redis.from_url(f"{url}/0?ssl_ca_certs={certificate}").keys() == []


def test_steps_go_to_our_broker_whatever_celerys_variable_says(tls_redis, monkeypatch):
    url, certificate = tls_redis
    monkeypatch.setenv("CELERY_BROKER_URL", f"{url}/2?ssl_ca_certs={certificate}")
    broker = Broker(f"{url}/1?ssl_ca_certs={certificate}")
    broker.send([Message(1, "madx", 0, deadline=1.0)])
    assert broker.next_deadline("madx", 0) == 1.0
