"""With `record`, each turn's request, what was forwarded and the reply are kept on disk.

The gateway hands a request that has ended to the `recorder`, whose thread does all the rest. `entries` says
what is kept, `redaction` takes out the keys, `lines` is the format, and `folder` keeps the files private and
within their bound. `reading` finds a turn again, and `turn` works out what the model got, for the status page
and for `explain`. docs/recording.md describes the format.
"""
