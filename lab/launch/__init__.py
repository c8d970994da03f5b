"""Each real agent is started by `elbowroom run`, from an installed wheel, as a user would start it.

agents   each agent's task, and a configuration of the user's own that points elsewhere
hub      a stand-in for Hugging Face
command  the runs, their checks and the table
"""

from lab.launch.command import main

__all__ = ["main"]
