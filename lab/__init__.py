"""The lab runs Elbowroom against real servers, agents and peers. None of it is in the wheel.

`uv run -m lab --help` lists the commands, and docs/measurements.md has their results. To add a command, write
a module with a function `main(argv)`, and list it in `__main__.py`.

Starting things. Each is downloaded or built on first use.

    cache        the folder of downloads, which is safe to delete
    processes    runs a server for the length of a `with` block, and cuts other programs off the network
    llama        a real llama-server, with a test model from `make_models`
    ollama       a real Ollama
    routers      SMG, vllm-router and nginx

Scripting the model. The test models write noise, so a Python function decides what they say.

    puppet       a real llama-server whose model follows such a script
    markup       how each family of models writes thinking and calls
    faults       the ways in which a reply goes wrong

Speaking the three APIs. Neither of these uses the proxy's own code, and the tests use both.

    wire         writes the replies of mock servers, and has the raw streaming client
    sdk          sends a request through the official SDKs, as an agent would

The commands. Each one's docstring gives its method.

    demo         one conversation, without Elbowroom and with it
    bench        the benchmarks
    clients      real agents on long tasks, and on faulty replies
    launch       real agents started by `elbowroom run`
    templates    real agents' requests on real chat templates
    fleet        two servers, of which one fails
    soak         a long run with faults mixed in
    fuzz         damaged input to the proxy's parsers and its compactor
"""
