"""The decide phase says whether to answer the client or to make another attempt."""
