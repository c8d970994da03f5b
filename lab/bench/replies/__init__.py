"""Does a task get done when the model's reply goes wrong, and is a good reply left alone?

agent → Elbowroom, forge or nothing → llama-server with a scripted model

cases    the faulty tasks and the good replies, each with the templates that it runs on
trial    the model and the agent for one case, and the verdict
command  the contenders, the arguments and the tables
"""

from lab.bench.replies.command import main

__all__ = ["main"]
