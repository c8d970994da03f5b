"""One reply, from the upstream's bytes to the client's, across all the attempts that go into it.

    bytes → source → events → draft → checks
                                 └──→ outlet → bytes

    source    decodes one attempt's answer, and knows how it ended
    draft     the reply so far, and how much of it the client may see
    markup    holds back text that may be a call
    checks    what is wrong with a finished draft, and how to try again
    prefill   the raw text from which llama-server goes on with a draft
    outlet    writes the client's stream
    reply     ties these together

The rules:

- Thinking and text flow at once. Calls, text that may be the start of one, and the ending wait for the
  checks.
- A reply that needs no change reaches the client as the upstream wrote it, byte for byte.
- Another attempt may add to what the client has seen, and never takes any of it back.

Nothing here waits or knows a socket.
"""
