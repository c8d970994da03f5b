"""The benchmarks, most of which set Elbowroom beside other proxies: `uv run -m lab bench NAME`.

tasks         Does an agent finish a task that does not fit the window?
replies       Does it finish when the model's reply goes wrong?
compaction    What is left in the prompt when real transcripts are cut?
agents        How long do many agents take on shared servers?
sharing       What happens when requests meet in one server's cache?
prompt_cache  Which llama-server flags keep each agent's cache? Its command is `bench cache`.
overhead      How much CPU, memory and time does the proxy take?
"""
