"""The server's side: the route that a model takes, its servers, and what is known of each."""
