import os
import re
from pathlib import Path

import pytest

from proxy.errors import SettingsError
from proxy.settings import RouteSettings, Settings, load_settings

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted((ROOT / "config").glob("*.toml"))
SAVED_AS = {
    "with a BOM": lambda text: "\ufeff" + text,
    "with CRLF": lambda text: text.replace("\n", "\r\n"),
    "in capitals": lambda text: re.sub(r"(?m)^(\w+ =|\[.*\])", lambda name: name[0].upper(), text),
    "with dashes": lambda text: re.sub(r"(?m)^\w+ =", lambda name: name[0].replace("_", "-"), text),
    "with stray spaces": lambda text: re.sub(r'(?m)^(\w+) = "(.*)"$', r'  \1=" \2 "  ', text),
}


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name in os.environ:
        if name.upper().startswith("ELBOWROOM_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OPENROUTER_API_KEY", "sk-example-key")


@pytest.fixture
def load(tmp_path):
    def load(text="", **flags):
        (tmp_path / "settings.toml").write_bytes(text.encode())
        return load_settings(flags, tmp_path / "settings.toml")

    return load


def test_nothing_is_needed():
    settings = load_settings({})
    assert (settings.upstream, settings.url) == (("http://127.0.0.1:8080",), "http://127.0.0.1:8787")


def test_flags_beat_variables_and_variables_beat_the_file(load, monkeypatch):
    monkeypatch.setenv("ELBOWROOM_PORT", "2")
    monkeypatch.setenv("ELBOWROOM_MAX_QUEUE", "2")
    settings = load("port = 3\nmax_queue = 3\nshutdown_grace = 3", port="1")
    assert (settings.port, settings.max_queue, settings.shutdown_grace) == (1, 2, 3)


def test_a_variable_changes_one_setting_of_one_route(load, monkeypatch):
    monkeypatch.setenv("ELBOWROOM_ROUTES__LOCAL__UPSTREAM", "http://llama:8080")
    local = load((ROOT / "config/local-and-cloud.toml").read_text()).all_routes["local"]
    assert (local.upstream, local.models) == (("http://llama:8080",), ("*",))


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_the_examples_load_however_they_are_saved(load, example, saved_as):
    text = example.read_text()
    assert load(SAVED_AS[saved_as](text)).model_dump() == load(text).model_dump()


@pytest.mark.parametrize("typed", ["32768", "32k", " 32 K ", "32,768", "32_768"])
def test_a_window_as_people_type_it(load, typed):
    assert load(context_window=typed).context_window == 32768


@pytest.mark.parametrize("typed", ["seed, top_k", '["seed", "top_k"]', "seed,top_k,"])
def test_a_list_in_a_variable(monkeypatch, typed):
    monkeypatch.setenv("ELBOWROOM_STRIP_PARAMS", typed)
    assert load_settings({}).strip_params == ("seed", "top_k")


@pytest.mark.parametrize(
    "typed",
    [
        "http://a:1,http://b:2",
        " http://a:1 , http://b:2, ",
        "a:1,b:2,a:1",
        '["http://a:1", "http://b:2"]',
    ],
)
def test_several_upstreams_as_people_type_them(load, monkeypatch, typed):
    in_a_file = load(f"upstream = {typed}" if "[" in typed else f'upstream = "{typed}"')
    monkeypatch.setenv("ELBOWROOM_ROUTES__A__UPSTREAM", typed)
    in_a_route = load('[routes.a]\nmodels = "*"').routes["a"]
    for settings in (in_a_file, in_a_route, load('[routes.a]\nmodels = "m"', upstream=[typed])):
        assert settings.upstream == ("http://a:1", "http://b:2")


@pytest.mark.parametrize("typed", ["[::1]:8080", "https://a/v1?regions=eu,us"])
def test_a_bracket_or_a_comma_can_be_part_of_one_url(load, typed):
    (url,) = load(upstream=typed).upstream
    assert url.endswith(typed)


def test_two_routes_that_take_the_same_name_are_pointed_out(load):
    text = '[routes.a]\nupstream = "a:1"\nmodels = "m,x*"\n[routes.b]\nupstream = "b:1"\n'
    (overlap,) = load(text + 'aliases = { m = "gpt-5" }').overlaps
    assert overlap.startswith("routes a and b both take m, and b is passed over.")
    assert load(text + 'models = "x1,*"').overlaps == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("context_windw = 1", "context_windw: no such setting; did you mean context_window?"),
        ("context_window = 32", "context_window: should be greater than or equal to 256"),
        ("context_window = 32.768", "context_window: must be a whole number of tokens"),
        ("compaction_threshold = 80", "compaction_threshold: should be less than or equal to 1"),
        ('upstream = "ftp://host"', "upstream: must be an http or https URL"),
        ('upstream = "http://a:1 http://b:2"', "upstream: must have a comma between one URL and the next"),
        ('upstream = "http://a:1;http://b:2"', "upstream: must have a comma between one URL and the next"),
        ("upstream = []", "upstream: must hold at least one URL"),
        ('fallback = "cloud"', "fallback: must be the name of another route; add a [routes.NAME] table"),
        (
            'upstream = "http://a"\n[routes.b]\nupstream = "http://b"\nmodels = "m"\nfallback = "b"',
            "routes.b.fallback: must be the name of another route; choose from default",
        ),
        ('fallback_model = "gpt-5"', "fallback_model: needs fallback"),
        ('strip_params = ["tools"]', "strip_params.0: "),
        ('kv_cache = "both"', "kv_cache: should be 'auto', 'shared' or 'split'"),
        ('api_key_env = "UNSET_KEY"', "api_key_env: the variable UNSET_KEY is not set"),
        ('host = "0.0.0.0"\napi_key = "secret"', "client_keys: needed to listen on 0.0.0.0"),
        ('[routes.a]\nupstream = "http://a"', "routes.a: needs models or aliases"),
        (
            '[routes.a]\nupstream = "http://a"\nmodels = "*"\nport = 1',
            "routes.a.port: is not a setting of a route",
        ),
        (
            'tokenizer = "x"\n[routes.a]\nupstream = "http://a"\nmodels = "*"',
            "tokenizer: belongs to one upstream",
        ),
        ("port = ", "config: "),
        ("record = true", "record: must name a folder"),
        ('allowed_origins = ["localhost:3000"]', "allowed_origins"),
        ('headers = {"X Title" = "a"}', "headers: a name must be"),
        ('[client_keys]\npi = "sk-pi"\nlog_level = "debug"', "client_keys.log_level: is a setting"),
    ],
)
def test_a_wrong_setting_is_named_in_one_line(load, text, message):
    with pytest.raises(SettingsError) as error:
        load(text)
    assert str(error.value).startswith(message)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("value", ["false", '""', '"Off"', '"0"'])
def test_turning_the_recording_off_names_no_folder(load, value):
    assert load(f"record = {value}").record is None


def test_a_misspelt_variable_is_named(monkeypatch):
    monkeypatch.setenv("ELBOWROOM_UPSTRAEM", "http://a")
    with pytest.raises(SettingsError, match=r"ELBOWROOM_UPSTRAEM: .* did you mean ELBOWROOM_UPSTREAM"):
        load_settings({})


@pytest.mark.parametrize(
    "text", ['client_keys = "sk-secret"', 'api_key = "sk-secret\\nx"', 'api_key_env = "sk-secret"']
)
def test_an_error_shows_no_key(load, text):
    with pytest.raises(SettingsError) as error:
        load(text)
    assert "sk-secret" not in str(error.value)


def test_a_key_file_as_an_editor_saves_it(load, tmp_path):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfsk-secret\r\n")
    assert load(api_key_file=str(tmp_path / "key")).key.get_secret_value() == "sk-secret"


def test_a_route_inherits_policy_and_nothing_that_belongs_to_an_upstream(load):
    top = 'upstream = "http://top"\napi_key = "secret"\ncontext_window = 8192\ncompaction_threshold = 0.5\n'
    route = load(top + '[routes.a]\nupstream = "http://a"\nmodels = ["a"]').all_routes["a"]
    assert (route.compaction_threshold, route.context_window, route.key) == (0.5, None, None)


def test_the_reference_lists_every_setting_and_no_other():
    tables, _, routes = (ROOT / "docs/settings.md").read_text().partition("## Routes")
    first_cells = " ".join(re.findall(r"(?m)^\| (`.*?`) \|", tables))
    assert set(re.findall(r"`(\w+)`", first_cells)) == Settings.model_fields.keys() - {"routes"}
    assert all(f"`{name}`" in routes for name in RouteSettings.model_fields.keys() - Settings.model_fields)
