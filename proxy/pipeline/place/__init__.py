"""The place phase chooses the server that gets an attempt."""
