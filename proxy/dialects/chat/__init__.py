"""OpenAI's chat completions: its requests, and the decoder and the encoder of its replies."""
