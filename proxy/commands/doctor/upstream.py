"""The checks of one server, in order. If one fails, those that depend on it are skipped."""

import difflib
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase

from proxy.budget.counting import weigher
from proxy.commands.doctor.capacity import check_slots, check_windows
from proxy.commands.doctor.findings import Finding, Level, fix, in_words, note, ok
from proxy.commands.doctor.queries import ASK_SECONDS, Key, Queries, Tools
from proxy.errors import Failure, SettingsError
from proxy.recovery.repairs.drops import DROPS
from proxy.settings import Settings
from proxy.upstream.kinds import GENERIC, ModelCard, identify
from proxy.upstream.kinds.base import listed_as
from proxy.upstream.kinds.llama_server import read_props
from proxy.upstream.link import Dropped, Link
from proxy.upstream.probe import Inconclusive, Probe
from proxy.upstream.route import Route
from proxy.upstream.server import Server

_SET_A_KEY = "api_key, api_key_env or api_key_file"
_TOOLS = {
    Tools.SUPPORTED: ok("The chat template takes tools."),
    Tools.NEED_JINJA: fix("The server refuses requests that have tools.", "Start llama-server with --jinja."),
    Tools.NOT_IN_THE_TEMPLATE: fix(
        "The chat template has no tool calls, which nearly every agent but aider needs.",
        "Use a model that is trained for tools, or give llama-server a template with --chat-template-file.",
    ),
    Tools.FAIL_IN_THE_TEMPLATE: fix(
        "The chat template has tools, but this llama-server fails to render a call with its result.",
        "Update llama-server, or give it another template with --chat-template-file.",
    ),
    Tools.UNKNOWN: note("The server does not show whether its chat template takes tools."),
}
_PROVIDER_TOOLS = note(
    "Tools that a provider would run, such as web_search, do nothing on llama-server.",
    "Switch them off in the agent, or give it an MCP server for the job.",
)


async def check_route(settings: Settings, name: str, link: Link) -> list[Finding]:
    own = settings.all_routes[name]
    findings = [_check_tokenizer(own.tokenizer)] if own.tokenizer else []
    server = Server(link, max_queue=0)
    route = Route(name, own.model_copy(update={"tokenizer": None}), [server], forwards_authorization=False)
    try:
        async for finding in _ServerCheck(settings, route, server.link).run():
            findings.append(finding)
    except Failure as failure:
        advice = (
            "Start the server, or correct upstream." if failure.status == 503 else "Check upstream's URL."
        )
        findings.append(fix(failure.message, advice))
    except (TimeoutError, Dropped, Inconclusive):
        advice = "Check that upstream has the right port, and https:// if the server wants it."
        findings.append(fix("The upstream takes the connection but gives no answer.", advice))
    finally:
        await server.close()
    return findings


def _check_tokenizer(tokenizer: str) -> Finding:
    try:
        weigher(tokenizer)
    except SettingsError as error:
        return fix(str(error), "Name a tokenizer.json file, or remove the setting: the estimate needs none.")
    return ok(f"The tokenizer {tokenizer} loads.")


class _ServerCheck:
    def __init__(self, settings: Settings, route: Route, link: Link) -> None:
        self._settings, self._route, self._link = settings, route, link
        self._queries = Queries(route, link, GENERIC)

    async def run(self) -> AsyncIterator[Finding]:
        probe = Probe(self._link, self._route.headers([]), seconds=ASK_SECONDS)
        if finding := await self._unusable(probe):
            yield finding
            return
        kind = await identify(probe)
        self._queries = replace(self._queries, kind=kind)
        if kind is GENERIC and (finding := await self._lacks_an_api(probe)):
            yield finding
            return
        yield ok(f"{kind.name} answers.")
        yield (key := self._judge_key(await self._queries.key()))
        if key.level is not Level.OK:
            return
        if kind.answers_to_any_name:
            findings = await self._check_llama(None)
        else:
            listed = await kind.cards(probe)
            findings = [*self._check_names(listed), *await self._check_models(self._served(listed))]
        for finding in findings:
            yield finding

    async def _unusable(self, probe: Probe) -> Finding | None:
        if self._link.root.replace("//localhost:", "//127.0.0.1:") == self._settings.url:
            return fix(
                "upstream is Elbowroom's own address.", "Set it to the model server's, or change port."
            )
        status = (await GENERIC.listing(probe)).status
        if status == 503:
            return fix("The server is still loading, or overloaded.", "Wait, and run the doctor again.")
        if 300 <= status < 400:
            return fix(
                "The upstream redirects, and no key is sent after a redirect.",
                "Set upstream to the final URL.",
            )
        return None

    async def _lacks_an_api(self, probe: Probe) -> Finding | None:
        if (await GENERIC.listing(probe)).status == 200:
            return None
        if (status := (await self._queries.empty_chat()).status) in (404, 405) or status >= 500:
            return fix(
                f"Something answers, but {self._link.api}/chat/completions gives HTTP {status}.",
                "Check that upstream is the base URL of an OpenAI-compatible API, and that it is up.",
            )
        return None

    def _judge_key(self, key: Key) -> Finding:
        own = self._route.settings
        if key is Key.NOT_ASKED_FOR:
            return ok(
                "It asks for no key, so the one that is set is untested."
                if own.secrets
                else "It needs no key."
            )
        if key is Key.ACCEPTED:
            return ok("It accepts the key.")
        if own.secrets:
            return fix("It refuses the key.", f"Correct {_SET_A_KEY if own.key else 'headers'}.")
        if self._settings.forwards_authorization(own):
            return note(
                "It needs a key, and each agent's own is passed on. With none, the doctor can check no more.",
                f"Give the key to each agent, or set {_SET_A_KEY}.",
            )
        return fix("It needs a key, and this route has none.", f"Set {_SET_A_KEY}.")

    def _wanted(self) -> list[str]:
        """List the models that the settings name exactly, rather than by a pattern."""
        own = self._route.settings
        named = [name for name in own.named_models if name not in own.aliases]
        as_fallback = [
            own.aliases.get(route.fallback_model, route.fallback_model)
            for route in self._settings.all_routes.values()
            if route.fallback == self._route.name and route.fallback_model
        ]
        return list(dict.fromkeys([*named, *own.aliases.values(), *as_fallback]))

    def _served(self, listed: dict[str, ModelCard]) -> dict[str, ModelCard]:
        """The listed models that a client can reach by this route."""
        wanted = {listed_as(name, listed) for name in self._wanted()}
        return {
            name: entry
            for name, entry in listed.items()
            if name in wanted or self._settings.route_for(name) == self._route.name
        }

    def _check_names(self, listed: dict[str, ModelCard]) -> Iterator[Finding]:
        if not listed:
            yield note("It lists no models, so their names can't be checked.")
            return
        wanted = self._wanted()
        for name in wanted:
            if listed_as(name, listed) is None:
                close = difflib.get_close_matches(name, listed, n=1)
                advice = f"Did you mean {close[0]}?" if close else f"It has {in_words(listed)}."
                yield fix(f"It has no model called {name}.", f"{advice} Correct models or aliases.")
        if present := [name for name in wanted if listed_as(name, listed)]:
            yield ok(f"It lists {in_words(present)}.")
        for pattern in self._route.settings.models:
            is_pattern = pattern not in self._route.settings.named_models
            if is_pattern and not any(fnmatchcase(name, pattern) for name in listed):
                yield note(f"No model in its list matches {pattern}.", "Check the pattern in models.")

    async def _check_models(self, served: dict[str, ModelCard]) -> list[Finding]:
        kind = self._queries.kind
        chat_models = {name: card for name, card in served.items() if not card.is_for_embeddings}
        ready = {name: card for name, card in chat_models.items() if card.is_loaded is not False}
        if kind.starts_llama_servers:
            findings = [
                replace(finding, fact=f"{name}: {finding.fact}")
                for name, card in ready.items()
                for finding in await self._check_llama(name, card.window)
            ]
        else:
            windows = {name: card.window for name, card in ready.items()}
            findings = (
                list(check_windows(self._route.settings, windows, kind)) if ready or not chat_models else []
            )
        if toolless := [name for name, card in chat_models.items() if card.takes_tools is False]:
            findings.append(
                note(f"Its list shows no tool calls for {in_words(toolless)}.", "Most agents need them.")
            )
        if unloaded := [name for name in chat_models if name not in ready]:
            advice = (
                "Elbowroom looks up a model's window at its first request. Run the doctor again after that."
            )
            findings.append(note(f"Not loaded, and so not checked: {in_words(unloaded)}.", advice))
        return findings

    async def _check_llama(self, model: str | None, listed_window: int | None = None) -> list[Finding]:
        own, props = self._route.settings, await self._queries.props(model)
        found = read_props(props)
        findings = list(check_windows(own, {"the model": found.window or listed_window}, self._queries.kind))
        if found.slots:
            findings.append(check_slots(found.slots, own.kv_cache))
        findings.append(_TOOLS[tools := await self._queries.tools(model, props)])
        if tools is not Tools.SUPPORTED:
            return findings
        drops = [drop for drop in DROPS if await self._queries.leaves_out(model, drop)]
        if cured := [drop.what for drop in drops if drop.cure]:
            findings.append(ok(f"Elbowroom repairs what the server would leave out: {in_words(cured)}."))
        if lost := [drop.what for drop in drops if not drop.cure]:
            findings.append(note(f"The chat template leaves out {in_words(lost)}, and no repair can help."))
        return [*findings, _PROVIDER_TOOLS]
