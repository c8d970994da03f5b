"""The client's side: who may call, what they sent, and the endpoints that answer."""
