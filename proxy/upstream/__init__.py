"""Everything about the servers behind the proxy.

- `router` and `route` say where a model name goes, and with which credentials.
- `server` is one URL, and ties the modules below together.
- `link` and `transport` speak HTTP to it.
- `kinds` and `traits` hold what each kind of server does differently.
- `discovery` and `probe` find out the kind, and each model's window.
- `model_table` and `model` keep what is known of each model.
- `llama`, `counting`, `template` and `drops` ask what only llama-server can answer.
- `health` and `checks` say whether the server is up.
- `failover` and `load` say which servers a request may go to, and how busy each is.
"""
