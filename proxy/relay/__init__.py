"""Passing an upstream's stream on to a client, as a state machine that takes bytes and returns bytes."""

from proxy.relay.machine import Relay, State

__all__ = ["Relay", "State"]
