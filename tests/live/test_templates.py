"""Whenever a real chat template renders a history, it renders the compacted one."""

import random

import httpx
import pytest

from lab.llama import llama_server
from proxy.dialects import CHAT, MESSAGES
from tests.agents import Offline, random_history, spoken_in, turns

TEMPLATES = "qwen3_8 mistral_nemo gemma3 gptoss llama3_1 qwen2_5 qwen3_coder glm4moe deepseekv3 phi4"
TOOLS = [
    {
        "type": "function",
        "function": {"name": "bash", "description": "Run it.", "parameters": {"type": "object"}},
    }
]
# Strict templates refuse some shapes outright, so each gets histories of every shape.
SHAPES = [{}, {"parallel": False}, {"parallel": False, "interrupts": False}, {"tools": False}]


@pytest.mark.parametrize("template", TEMPLATES.split())
async def test_a_compacted_history_renders(template):
    checked = 0
    with llama_server("noise", template, "-c", "2048") as server, httpx.Client(base_url=server.url) as client:
        for seed in range(8):
            dialect = MESSAGES if seed >= 6 else CHAT
            proxy, messages = Offline(2048), random_history(random.Random(seed), 32, **SHAPES[seed % 4])
            for history in turns(messages)[::3]:
                body = spoken_in(dialect, history) | (
                    {"tools": TOOLS} if dialect is CHAT and seed % 4 < 3 else {}
                )
                prompt = await proxy.send(body, dialect)
                if prompt.cut and client.post(dialect.count_path, json=body).is_success:
                    rendered = client.post(dialect.count_path, json=prompt.request.body)
                    assert rendered.is_success, rendered.text
                    checked += 1
    assert checked >= 10
