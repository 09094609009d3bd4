"""Pass a bag's messages through the bindings, with timeouts on the bag's clock."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

from npm_monitor.bags.bag import Bag, Run
from npm_monitor.bindings.bindings import Bindings, Sample
from npm_monitor.bindings.frames import TF, TF_STATIC
from npm_monitor.errors import InputError
from npm_monitor.util.progress import create_progress_bar

BATCH_SIZE = 4096  # samples
Listeners = Mapping[str, Callable[[float, Any], None]]


def read_samples(
    run: Run, bindings: Bindings, namespace: str = "", listeners: Listeners | None = None
) -> Iterator[Sample]:
    """Yield each sample when the bindings produce it. `listeners` receive additional topics."""
    topics: dict[str, str] = {}
    bag, listeners = run.bag, listeners or {}
    for topic, expected_type in bindings.topics.items():
        name = resolve_topic(topic, namespace)
        if topic not in (TF, TF_STATIC):
            bag.require_topic(name, expected_type)
        if topics.setdefault(name, topic) != topic:
            raise InputError(f"'{topic}' and '{topics[name]}' are one topic; spell it one way")
    topic_listeners = {
        topics.setdefault(name, name): listener for name, listener in listeners.items()
    }
    bound_topics, receive = bindings.topics, bindings.receive
    latched = {TF_STATIC, *({resolve_topic("driver", namespace)} - bound_topics.keys())}
    schema_errors = bindings.store.schema_errors
    for now, topic, message in bag.read_run(run, topics, latched):
        if topic in topic_listeners:
            topic_listeners[topic](now, message)
            if topic not in bound_topics:
                continue
        while bindings.next_deadline <= now and (sample := bindings.tick(bindings.next_deadline)):
            yield sample
        if sample := receive(topic, message, now):
            yield sample
        if schema_errors:
            raise InputError(f"{bag.path}: {'; '.join(schema_errors.values())}")
    while bindings.next_deadline <= run.end and (sample := bindings.tick(bindings.next_deadline)):
        yield sample


def split_batches(run: Run, samples: Iterator[Sample]) -> Iterator[list[Sample]]:
    """Yield the samples in batches of BATCH_SIZE, and show the progress through the run."""
    with create_progress_bar(run.bag.path.name, round(run.end - run.start), "s") as progress_bar:
        while batch := list(islice(samples, BATCH_SIZE)):
            yield batch
            progress_bar.update(round(batch[-1].time - run.start) - progress_bar.n)


def track_progress(run: Run, samples: Iterator[Sample]) -> Iterator[Sample]:
    """Like `split_batches`, for a caller that reads the bindings' state at each sample."""
    with create_progress_bar(run.bag.path.name, round(run.end - run.start), "s") as progress_bar:
        for count, sample in enumerate(samples):
            yield sample
            if count % BATCH_SIZE == 0:
                progress_bar.update(round(sample.time - run.start) - progress_bar.n)


def describe_bag(bag: Bag) -> list[str]:
    """Return notes on losses, time corrections and resets. Call it after reading all runs."""
    notes = bag.losses
    if bag.corrections:
        notes.append(
            f"{len(bag.corrections):,} messages have a receive time of 0 or far from that of their "
            "neighbours, and are timed by their position in the recording"
        )
    if len(bag.runs) > 1:
        notes.append(
            f"the recorder's clock was reset, so the bag is {len(bag.runs):,} separate runs"
        )
    return notes


def describe_clocks(bindings: Bindings) -> list[str]:
    """Return a note for each source that was timed by arrival."""
    return [
        f"the stamps of {source} are on another clock than the recorder's, so arrival times are "
        "used; a live node needs use_sim_time, or the binding's delay"
        for source in sorted(bindings.store.arrival_timed_sources)
    ]


def resolve_topic(topic: str, namespace: str) -> str:
    """Return a topic's full name, as the monitor node would in this namespace."""
    if topic.startswith("/"):
        return topic
    parts = f"{namespace}/{topic.replace('~', 'npm_monitor')}".split("/")
    return "/" + "/".join(filter(None, parts))
