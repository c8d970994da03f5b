"""OpenAI's Responses API: its requests, and the decoder and the encoder of its replies."""
