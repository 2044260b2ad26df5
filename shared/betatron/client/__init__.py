"""The Python client of a betatron server."""

from betatron.client.client import Client, JobFailedError
from betatron.client.connection import AccessError, UnavailableError
from betatron.client.stream import LiveStream

__all__ = ["AccessError", "Client", "JobFailedError", "LiveStream", "UnavailableError"]
