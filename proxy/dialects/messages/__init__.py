"""Anthropic's Messages API: its requests, and the decoder and the encoder of its replies."""
