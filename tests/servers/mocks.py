"""Mocks of the servers that can't run in a test. Each names what it was checked against."""

from urllib.parse import parse_qs

from tests.support import acts
from tests.support.upstream import Upstream


def listing(*entries):
    return acts.answer({"object": "list", "data": [{"object": "model"} | entry for entry in entries]})


class LMStudio(Upstream):
    """`1_developer/2_rest/list.md` in lmstudio-ai/docs, and the overflows in LM Studio's bug tracker."""

    FULL = acts.answer({"error": "Context size has been exceeded."}, 400)

    def __init__(self):
        super().__init__()
        self.loaded = {}
        """The window of each loaded model."""
        self.default_window, self.parallel = 4096, 4
        self.has_own_api = True
        self.takes = None
        """The tokens that really fit, if fewer than the window, as when the proxy's estimate is too low."""
        self.overflows_with = self.FULL

    def unscripted(self, request):
        if request.path == "/v1/models":
            names = ("nomic", "m", "sighted")
            return listing(*({"id": name, "owned_by": "organization_owner"} for name in names))
        if request.path == "/api/v1/models" and self.has_own_api:
            models = [self._model("nomic", "embedding"), self._model("m"), self._model("sighted")]
            return acts.answer({"models": models})
        if request.kind and "model" in request.json:
            name = request.json["model"]
            name = name if name in ("m", "sighted") else next(iter(self.loaded))
            window = self.loaded.setdefault(name, self.default_window)
            return self.overflows_with if request.tokens >= (self.takes or window) else self.usually
        return acts.answer({"error": f"Unexpected endpoint or method. ({request.method} {request.path})"})

    def _model(self, key, kind="llm"):
        config = {"context_length": self.loaded.get(key), "parallel": self.parallel}
        instances = [{"id": key, "config": config}] if key in self.loaded else []
        able = {"capabilities": {"vision": key == "sighted", "trained_for_tool_use": True}}
        model = {"type": kind, "key": key, "loaded_instances": instances, "max_context_length": 131_072}
        return model | (able if kind == "llm" else {})


class VLLM(Upstream):
    """`show_available_models` in vLLM's OpenAI server."""

    def unscripted(self, request):
        if request.path != "/v1/models":
            return super().unscripted(request)
        return listing(
            {"id": "m", "owned_by": "vllm", "root": "/models/m", "parent": None, "max_model_len": 4096},
            {"id": "lora", "owned_by": "vllm", "parent": "m", "max_model_len": None},
            {"id": "by-path", "owned_by": "vllm", "parent": "/models/m", "max_model_len": None},
        )


class SGLang(Upstream):
    """`ModelCard` and the scheduler's `max_req_input_len` in SGLang's `srt` package."""

    info_path = "/server_info"

    def unscripted(self, request):
        if request.path == "/v1/models":
            return listing({"id": "m", "owned_by": "sglang", "max_model_len": 131_072})
        if request.path == self.info_path:
            sizes = {"max_total_num_tokens": 4102, "max_req_input_len": 4096}
            return acts.answer({"context_length": None, "max_running_requests": 4} | sizes)
        return super().unscripted(request)


class Anthropic(Upstream):
    """`ModelInfo` and `ModelListParams` in the anthropic SDK. The model `m` is past the first page."""

    KEY = "sk-ant-secret"

    def __init__(self):
        super().__init__()
        self.models = [*(f"claude-{number}" for number in range(24)), "m", "dated-20260101"]

    def unscripted(self, request):
        is_compatible = request.path == "/v1/chat/completions"  # which takes what OpenAI's clients send
        if not request.path.startswith("/v1/"):
            return self._error(404, "not_found_error", "Not found")
        given = request.headers.get("authorization" if is_compatible else "x-api-key", "")
        if given.removeprefix("Bearer ") != self.KEY:
            return self._error(401, "authentication_error", "invalid x-api-key")
        if not is_compatible and "anthropic-version" not in request.headers:
            return self._error(400, "invalid_request_error", "anthropic-version: header is required")
        if request.path == "/v1/models":
            limit = int(parse_qs(request.target.partition("?")[2]).get("limit", [20])[0])
            page = [self._info(name) for name in self.models[:limit]]
            return acts.answer({"data": page, "has_more": limit < len(self.models)})
        if request.path == "/v1/models/dated":
            return acts.answer(self._info("dated-20260101"))
        if request.kind and request.json:
            return self.usually
        return self._error(400, "invalid_request_error", "model: Field required")

    def _info(self, name):
        return {
            "type": "model",
            "id": name,
            "lifecycle": "retired" if name == "claude-0" else "active",
            "max_input_tokens": 200_000 if name.startswith("claude") else 4096,
            "capabilities": {"image_input": {"supported": True}},
        }

    def _error(self, status, kind, message):
        return acts.answer({"type": "error", "error": {"type": kind, "message": message}}, status)
