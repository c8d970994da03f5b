"""The commit phase stores what a request has shown, once, when the request ends."""
