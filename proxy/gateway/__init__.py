"""The client's side: who may call, what they sent, and how they are answered and kept waiting."""
