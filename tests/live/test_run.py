"""`elbowroom run` with a real llama-server, which downloads its model from a stand-in for Hugging Face."""

import pytest

from lab import llama
from lab.launch.hub import hub
from tests.support.desk import Desk


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path)
    desk.install("llama-server", llama.server_binary(), "-t", "1", "-n", "8")
    with hub("org/Noise-GGUF", {"noise-Q8_0.gguf": llama.model_path("noise")}) as url:
        desk.env["HF_ENDPOINT"] = url
        yield desk
        desk.close()


def test_a_name_with_a_quantisation_is_downloaded_loaded_and_used(desk):
    template = f"--chat-template-file '{llama.template_path('qwen2_5')}'"
    run = desk.start("--model", "org/Noise-GGUF:Q8_0", "--context-window", "4k", "--llama-args", template)

    assert run.started()["env"]["MSWEA_MODEL_NAME"].startswith("openai/org/Noise-GGUF")
    assert run.end("ask\nexit 0\n") == 0
    assert "with a window of 4,096 tokens" in run.said and "which is too little" in run.said


def test_a_quantisation_that_is_not_there(desk):
    run = desk.start("--model", "org/Noise-GGUF:Q2_K")
    assert run.end() == 2 and "failed to download model" in run.said
