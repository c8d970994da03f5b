"""The client's side: who may call, what they sent, and the endpoints that answer.

Start with `app.py`, which creates the parts of the proxy and sends each path to one of these:

    inference    chat completions, Responses and Messages, which go through the pipeline
    models       the model list
    passthrough  every other path, with `failover` to choose its server and `completions` to queue it

They share these parts:

    access       client keys and allowed origins
    body         receiving a request's body within limits
    caller       writing to one client
    connection   a client's connection
"""
