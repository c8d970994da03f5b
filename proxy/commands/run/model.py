"""What `--model` names, and the command line of a llama-server that runs it."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from proxy.errors import CommandError

DEFAULT_WINDOW = 32768
_HUGGING_FACE_NAME = re.compile(
    r"(?:hf:(?://)?|(?:https://)?(?:hf|huggingface)\.co/)?(?P<repository>\w[\w.-]*/\w[\w.-]*)"
    r"(?:(?P<quantisation>:[\w.-]+)|/(?:blob|resolve)/main/(?P<file>[^?]+\.gguf)(?:\?.*)?|/tree/main|/)?"
)
# The launcher must know where llama-server listens, how to call it, and which model it runs.
_RESERVED_FLAGS = {"--host", "--port", "--api-prefix", "--api-key", "--api-key-file"}
_RESERVED_FLAGS |= {"-m", "--model", "-hf", "-hfr", "--hf-repo"}
_RESERVED_VARIABLES = {"LLAMA_API_KEY", "LLAMA_ARG_API_PREFIX", "LLAMA_ARG_MODEL", "LLAMA_ARG_MODEL_URL"}
_RESERVED_VARIABLES |= {"LLAMA_ARG_HF_REPO", "LLAMA_ARG_HF_FILE"}


@dataclass(frozen=True)
class Model:
    identity: str
    """The file's real path or the name on Hugging Face, which is the same however it was typed."""
    name: str = field(compare=False)
    """The name under which llama-server lists the model."""
    flags: tuple[str, ...] = field(compare=False)

    @classmethod
    def named(cls, typed: str) -> "Model | None":
        """Read the value of `--model`. Give None if it is neither a file nor a name on Hugging Face."""
        # A symbolic link is not resolved, since the parts of a split model are found by their names.
        path = Path(os.path.expanduser(typed)).absolute()  # noqa: PTH111 (pathlib raises on `~nobody`)
        if os.path.isfile(path):  # noqa: PTH113 (pathlib raises on a name that is too long)
            return cls(str(path.resolve()), path.name, ("--model", str(path)))
        found = _HUGGING_FACE_NAME.fullmatch(typed)
        if not found or found["repository"].lower().endswith(".gguf") or path.is_dir():
            return None
        name = found["repository"] + (found["quantisation"] or "")
        if file := found["file"]:
            return cls(f"{name}/{file}", name, ("--hf-repo", name, "--hf-file", file))
        return cls(name.lower(), name, ("--hf-repo", name))

    def among(self, listed: Iterable[str]) -> str | None:
        """Find this model's name in the list of a server that we did not start."""
        names = (self.name.lower(), self.identity.lower())
        return next((name for name in listed if name.lower() in names), None)


def no_such_model(typed: str) -> CommandError:
    return CommandError(
        f"--model: {typed} is not a file, or a Hugging Face name such as unsloth/Qwen3-4B-GGUF:Q4_K_M. "
        "For a model on a server that is running, add --upstream URL"
    )


def llama_command(model: Model, window: int | None, extra: str, port: int) -> tuple[str, ...]:
    """Build the command, with each flag that docs/cache.md recommends unless the user has set it."""
    if not (program := shutil.which("llama-server")):
        raise CommandError(
            "llama-server is not on PATH. Get it with `brew install llama.cpp` or `conda install -c "
            "conda-forge llama.cpp`, or from https://github.com/ggml-org/llama.cpp/releases"
        )
    user_flags = _words(extra)
    given = {word.replace("_", "-") for word in user_flags}
    if taken := given & _RESERVED_FLAGS:
        raise CommandError(
            f"--llama-args: {min(taken)} is set by Elbowroom; for a server of your own, use --upstream"
        )
    given |= set(os.environ)
    if window and given & {"-c", "--ctx-size"}:
        raise CommandError("--llama-args: the window is set by context_window too; leave one of them out")
    flags = [*model.flags, "--host", "127.0.0.1", "--port", str(port)]
    if window or not given & {"-c", "--ctx-size", "LLAMA_ARG_CTX_SIZE"}:
        flags += ["--ctx-size", str(window or DEFAULT_WINDOW)]
    if not given & {"-np", "--parallel", "LLAMA_ARG_N_PARALLEL"}:
        flags += ["--parallel", "1"]
    if not given & {"-sps", "--slot-prompt-similarity"}:
        flags += ["--slot-prompt-similarity", "0.9"]
    if not given & {"--jinja", "--no-jinja", "LLAMA_ARG_JINJA"}:
        flags.append("--jinja")  # older builds take no tools without it
    return (program, *flags, *user_flags)


def llama_environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name not in _RESERVED_VARIABLES}
    return kept | {"LLAMA_LOG_COLORS": "off"}


def _words(extra: str) -> list[str]:
    try:
        return [os.path.expanduser(word) for word in shlex.split(extra)]  # noqa: PTH111
    except ValueError as error:
        raise CommandError(f"--llama-args: {str(error).lower()}") from None
