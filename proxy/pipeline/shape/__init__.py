"""The shape phase turns a request into an attempt: repaired, filtered, cut to fit and capped."""
