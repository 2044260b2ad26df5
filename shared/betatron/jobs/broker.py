"""What goes through Redis. SQL owns the state, so any of it may be lost or repeated."""

import json
import logging
import math
import ssl
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from celery import Celery
from kombu import Connection
from kombu.exceptions import OperationalError
from redis import Redis, RedisError

log = logging.getLogger(__name__)

RUN_STEP = "betatron.run_step"
# On Redis the lowest goes first. Celery keeps a list for each, and is told of each here.
PRIORITIES = range(7)
RESUMED = PRIORITIES[0]
_WORKER = "betatron:worker:"
_ENDED = "betatron:ended:"


class Message(NamedTuple):
    """A queued step. The worker gets only its id; `deadline` tells the sweep how far a queue has moved."""

    id: int
    queue: str
    priority: int
    deadline: float


def priority_of(steps: int) -> int:
    """Smaller jobs go first: those of 1 step, then up to 4, 16, 64, 256 and more."""
    return min(PRIORITIES[-1], 1 + math.ceil(math.log2(steps) / 2))


class _Connection(Connection):
    def ensure_connection(self, *arguments: Any, **options: Any) -> Any:
        # Celery has no setting for this, and after a long outage would try only every 30 s.
        return super().ensure_connection(*arguments, **{"interval_start": 0.5, "interval_max": 2, **options})


def celery_app(url: str, **transport_options: Any) -> Celery:
    celery = Celery("betatron", set_as_current=False)
    celery.amqp.Connection = _Connection
    celery.conf.update(
        task_ignore_result=True,
        # CELERY_BROKER_URL, set for some other program, overrides `broker_url` but not these.
        broker_read_url=url,
        broker_write_url=url,
        # Celery would accept any certificate. `ssl_` options in the URL take this one's place.
        broker_use_ssl=url.startswith("rediss:") and {"ssl_cert_reqs": ssl.CERT_REQUIRED},
        broker_transport_options={
            "priority_steps": list(PRIORITIES),
            "sep": ":",
            "socket_timeout": 5,
            "socket_connect_timeout": 2,
            **transport_options,
        },
    )
    return celery


class Broker:
    def __init__(self, url: str) -> None:
        self.redis = Redis.from_url(url, socket_timeout=5, socket_connect_timeout=2)
        # By default a sender waits for the broker to return.
        self._celery = celery_app(url, max_retries=0)

    def send(self, messages: Sequence[Message]) -> None:
        """Call this after committing the steps. If the broker is down, the sweep sends them later."""
        if not messages:
            return
        try:
            with self._celery.producer_or_acquire() as producer:
                for step_id, queue, priority, deadline in messages:
                    route = {"queue": queue, "priority": priority, "headers": {"deadline": deadline}}
                    self._celery.send_task(RUN_STEP, (step_id,), producer=producer, retry=False, **route)
        except (OperationalError, RedisError) as error:
            log.warning("the broker is away, so %d steps will be sent later: %s", len(messages), error)

    def next_deadline(self, queue: str, priority: int) -> float:
        """The deadline of the queue's oldest message. Infinite if the queue is empty."""
        message: Any = self.redis.lindex(f"{queue}:{priority}" if priority else queue, -1)
        return json.loads(message)["headers"]["deadline"] if message else math.inf

    def announce_end(self, job_id: str) -> None:
        with suppress(RedisError):
            self.redis.publish(_ENDED + job_id, "")

    @contextmanager
    def listening(self, job_id: str) -> Iterator[Callable[[float], None]]:
        """Yields a `sleep` that wakes early when the job ends, and once when the listening has begun."""

        def sleep(seconds: float) -> None:
            try:
                if not news.subscribed:
                    news.subscribe(_ENDED + job_id)
                news.get_message(timeout=seconds)
            except RedisError:
                time.sleep(seconds)

        with self.redis.pubsub() as news:
            yield sleep

    def list_worker(self, name: str, description: str, seconds: float) -> None:
        self.redis.set(_WORKER + name, description, px=round(1000 * seconds))

    def unlist_worker(self, name: str) -> None:
        with suppress(RedisError):
            self.redis.delete(_WORKER + name)

    def workers(self) -> list[bytes]:
        """The descriptions of the workers heard from lately."""
        keys = sorted(set(self.redis.scan_iter(f"{_WORKER}*", count=1000)))
        found: Any = self.redis.mget(keys) if keys else []
        return [description for description in found if description]
