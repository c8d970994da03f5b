"""Prometheus metrics. A label's values come from the settings or from a fixed list, never from a client."""

from collections.abc import Iterator

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily

from proxy.cache_misses import Cause
from proxy.pipeline.outcome import Outcome
from proxy.reply.checks import DESCRIPTIONS, PROBLEM_DESCRIPTIONS
from proxy.upstream.router import Router

CONTENT_TYPE = CONTENT_TYPE_LATEST

_SECONDS = (0.1, 0.5, 1, 5, 15, 60, 300, 1200)


class Metrics:
    def __init__(self, router: Router) -> None:
        # By default each counter has a second series, `_created`, which nothing reads.
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._router = router
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(self)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"elbowroom_{name}", meaning, ("route", *labels), registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"elbowroom_{name}", meaning, ("route",), registry=registry, buckets=buckets)

        self._requests = counter("requests", "Requests, by how they ended", "api", "outcome")
        self._changes = counter("changes", "Changes made to requests", "kind")
        self._replays = counter("replays", "Replays, by cause", "cause")
        self._tokens = counter("tokens", "Tokens, as the upstream reports them", "kind")
        self._misses = counter("cache_misses", "Cache misses, by cause", "cause")
        self._missed = counter("cache_miss_tokens", "Tokens that were read again, by cause", "cause")
        self._cut_off = counter("cut_off_replies", "Replies that met the window or a cap of ours")
        self._mendings = counter("mendings", "Retries and fixes of replies, by name", "name")
        self._unmended = counter("unmended_replies", "Replies that kept a problem, by its name", "problem")
        self._seconds = histogram("request_seconds", "Time from arrival to the last byte", _SECONDS)
        self._queued = histogram("queue_seconds", "Time that queued requests waited", _SECONDS)
        self._error = histogram(
            "estimate_error_ratio", "The estimate's error", (0.005, 0.01, 0.02, 0.05, 0.1, 0.25)
        )
        # Prometheus sees no increase in a series that first appears at 1, so rare events start at 0.
        for route in router.routes:
            self._changes.labels(route, "compact")
            self._cut_off.labels(route)
            for name in DESCRIPTIONS:
                self._mendings.labels(route, name)
            for problem in PROBLEM_DESCRIPTIONS:
                self._unmended.labels(route, problem)
            for cause in Cause:
                self._misses.labels(route, cause)
                self._missed.labels(route, cause)

    def count(self, outcome: Outcome) -> None:
        route, journal, usage = outcome.route or "none", outcome.journal, outcome.usage
        self._requests.labels(route, outcome.dialect, outcome.error or "ok").inc()
        self._seconds.labels(route).observe(outcome.seconds)
        if not journal.is_dry_run:
            for change in journal.changes:
                self._changes.labels(route, change.partition(":")[0]).inc()
        for cause in journal.replays:
            self._replays.labels(route, cause).inc()
        for name in journal.mendings:
            self._mendings.labels(route, name).inc()
        if problem := outcome.unmended:
            self._unmended.labels(route, problem).inc()
        for miss in journal.misses:
            self._misses.labels(route, miss.cause).inc()
            self._missed.labels(route, miss.cause).inc(miss.tokens)
        for kind, tokens in (
            ("prompt", usage.prompt_tokens),
            ("cached", usage.cached_tokens),
            ("reply", usage.reply_tokens),
        ):
            if tokens:
                self._tokens.labels(route, kind).inc(tokens)
        if outcome.cut_off:
            self._cut_off.labels(route).inc()
        if journal.queued:
            self._queued.labels(route).observe(journal.queued)
        if journal.actual and outcome.estimate:
            self._error.labels(route).observe(abs(outcome.estimate / journal.actual - 1))

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Give the gauges. The registry calls this at each scrape."""
        running = GaugeMetricFamily(
            "elbowroom_running_requests", "Requests at the upstream", labels=["route"]
        )
        waiting = GaugeMetricFamily("elbowroom_waiting_requests", "Requests in the queue", labels=["route"])
        claimed = GaugeMetricFamily("elbowroom_claimed_tokens", "KV cache that is claimed", labels=["route"])
        for route in self._router.routes.values():
            pools = route.pools
            running.add_metric([route.name], sum(len(pool.running) for pool in pools))
            waiting.add_metric([route.name], sum(len(pool.waiting) for pool in pools))
            claimed.add_metric([route.name], sum(pool.claimed for pool in pools))
        yield from (running, waiting, claimed)

    def exposition(self) -> bytes:
        return generate_latest(self._registry)
