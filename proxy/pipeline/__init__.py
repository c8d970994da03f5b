"""The way of a request. `loop.py` names the phases in order, and holds the one replay loop."""
