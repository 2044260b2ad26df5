"""The Celery app. A message is only a step's id: SQL owns the state, so one may be lost or repeated."""

from collections.abc import Iterable
from contextlib import suppress

from celery import Celery
from kombu.exceptions import OperationalError
from redis import Redis, RedisError

from betatron.store.tables import StepRow

RUN_STEP = "betatron.run_step"
# Lower goes first: interrupted work, then single steps, then fan-outs.
RESUMED, SINGLE, FAN_OUT = PRIORITIES = (0, 3, 6)


class Broker:
    def __init__(self, url: str) -> None:
        self.redis = Redis.from_url(url, socket_timeout=5, socket_connect_timeout=2)
        self.celery = Celery("betatron", broker=url, set_as_current=False)
        self.celery.conf.update(
            task_ignore_result=True,
            task_publish_retry=False,
            broker_connection_max_retries=None,
            broker_transport_options={"priority_steps": list(PRIORITIES), "sep": ":"},
            # A busy worker must not hold messages that an idle one could take.
            worker_prefetch_multiplier=1,
            worker_disable_prefetch=True,
        )

    def send(self, steps: Iterable[StepRow]) -> None:
        """Call this after the commit. If the broker is down, the sweep sends them later."""
        with suppress(OperationalError, RedisError):
            for step in steps:
                self.redis.ping()  # Celery would wait for the broker to return.
                self.celery.send_task(RUN_STEP, (step.id,), queue=step.queue, priority=step.priority)

    def depth(self, queue: str) -> int:
        """Messages waiting in a queue. Celery keeps a Redis list for each priority."""
        lists = self.redis.pipeline(transaction=False)
        for priority in PRIORITIES:
            lists.llen(f"{queue}:{priority}" if priority else queue)
        return sum(lists.execute())
