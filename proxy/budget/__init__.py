"""How large a prompt is, and how large it may be.

A text's *weight* is a first estimate of its tokens, which the upstream's counts then correct.

    counting     the weight of a text
    media        the weight of an image or a file
    calibration  turning weight into tokens
    truncation   noticing a server that drops a part of the prompt in silence
    limits       the limits that a request must keep to
    reserve      dividing a window between the prompt and the reply
"""
