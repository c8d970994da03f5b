"""With `record`, each turn's request, what was forwarded for it, and the reply are kept on disk.

    recorder      takes a request that has ended, and writes it in a thread of its own
    entry         the types of what is recorded
    capture       makes an entry from a request
    redaction     takes the keys out
    file_format   packs entries into lines, so that a file holds each message once
    folder        keeps the files private and within their limit
    reading       finds a turn's entries again
    turn          works out what the model got, for the status page and `explain`
    page_secret   the secret that opens a recording on the status page

docs/recording.md describes the format.
"""
