"""How large a prompt is, and how large it may be."""
