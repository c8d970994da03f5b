"""One reply, from the upstream's bytes to the client's, across all the attempts that go into it.

    bytes → source → events → draft → checks
                                 └──→ outlet → bytes

    sse       splits a stream into server-sent events
    source    decodes one attempt's answer, and knows how it ended
    draft     holds the reply so far, and how much of it the client may see
    markup    holds back text that may be a call
    runaway   notices a reply that will never end
    checks/   find what is wrong with a finished draft, and say how to try again
    prefill   writes the raw text from which llama-server continues a draft
    outlet    writes the client's stream
    reply     ties these together

The package guarantees three things:

- Thinking and text flow at once. Calls, text that may be the start of one, and the ending wait for the
  checks.
- A reply that needs no change reaches the client as the upstream wrote it, byte for byte.
- Another attempt may add to what the client has seen, and never takes any of it back.

Nothing here waits or knows a socket.
"""
