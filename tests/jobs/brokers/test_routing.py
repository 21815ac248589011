"""A broker's clock cannot be moved, so long delays are followed through the routing on paper."""

import re
from datetime import timedelta

from hypothesis import example, given, settings
from hypothesis import strategies as st

from closeout.clock import host_ms
from closeout.settings.sections import Brokers
from closeout.timers.arming import Timer
from jobs.backends import brokers
from jobs.backends.rabbitmq import DUE, TICK_MS, Cascade, ticks_for
from jobs.backends.rocketmq import next_stop_ms

DAY_MS = 86_400_000
CASCADE = Cascade("shop")
QUEUES = dict(CASCADE.queues())
KEPT = dict(CASCADE.queue_bindings())
PASSED_DOWN = {name: (lower, pattern) for lower, name, pattern in CASCADE.exchange_bindings()}


def matches(pattern, key):
    return bool(re.fullmatch(pattern.replace(".#", "#").replace("*", "[01]").replace("#", ".*"), key))


def time_in_the_cascade_ms(delay_ms):
    """Follows the bindings and queue arguments that are declared on the server."""
    exchange, key = CASCADE.route(ticks_for(delay_ms))
    waited_ms = 0
    while exchange != CASCADE.name(DUE):
        lower, pattern = PASSED_DOWN[exchange]
        assert matches(KEPT[exchange], key) != matches(pattern, key), "a message must go exactly one way"
        if matches(KEPT[exchange], key):
            waited_ms += QUEUES[exchange]["x-message-ttl"]
            lower = QUEUES[exchange]["x-dead-letter-exchange"]
        exchange = lower
    return waited_ms


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 49 * DAY_MS))
@example(30 * DAY_MS)
def test_the_cascade_holds_a_delay_for_its_length_and_less_than_a_tick_more(delay_ms):
    assert delay_ms <= time_in_the_cascade_ms(delay_ms) < delay_ms + TICK_MS


def test_a_timer_in_the_past_skips_every_level():
    assert time_in_the_cascade_ms(-DAY_MS) == 0


def test_a_delay_longer_than_the_cascade_goes_through_all_of_it():
    assert 49 * DAY_MS < time_in_the_cascade_ms(365 * DAY_MS) < 50 * DAY_MS


def test_no_level_has_a_ttl_past_what_rabbitmq_accepts():
    assert max(arguments.get("x-message-ttl", 0) for arguments in QUEUES.values()) < 2**32


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 999), st.integers(1, 30 * DAY_MS))
@example(1, 30 * DAY_MS)
def test_rocketmq_hops_each_stay_under_a_day_and_end_in_the_due_second(start_ms, delay_ms):
    now_ms, due_ms, hops = start_ms, start_ms + delay_ms, 0
    while now_ms < due_ms:
        stop_ms = next_stop_ms(due_ms, now_ms, Brokers().rocketmq_max_delay)
        assert 0 < stop_ms - now_ms < DAY_MS
        now_ms, hops = stop_ms, hops + 1
    assert now_ms - due_ms < 1000
    assert hops <= 32


def test_the_shortest_allowed_hop_still_moves_forward():
    assert next_stop_ms(DAY_MS, 1999, timedelta(seconds=2)) == 3000


def test_a_burst_of_100_000_timers_is_100_messages():
    timers = [Timer(key, 5000) for key in range(100_000)]
    packed = list(brokers.pack(timers, lambda timer: timer.due_ms))
    assert len(packed) == 100
    assert [timer for _, body in packed for timer in brokers.unpack(body)] == timers


def test_what_arrives_early_is_sent_on_and_what_is_no_timer_is_dropped():
    due, early = Timer(1, 1000), Timer(2, host_ms() + DAY_MS)
    fired, sent_on = [], []
    brokers.deliver([b"\xff{}", f"{due.encode()} {early.encode()}".encode()], fired.extend, sent_on.extend)
    assert (fired, sent_on) == ([due], [early])
