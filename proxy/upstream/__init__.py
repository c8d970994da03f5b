"""The server's side: which upstream a model goes to, what that upstream is, and the relay of its replies."""
