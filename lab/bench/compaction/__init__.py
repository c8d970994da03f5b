"""The compaction benchmark: recorded agent transcripts, replayed turn by turn through each contender.

replay → contender → tap → llama-server (template and tokenizer only)

transcripts   reads the recordings and rewrites them for a setup
tap           stands where the model would, and keeps a prompt cache's books
needs         what the agent needs in its prompt at each turn
matching      whether a text is in a prompt
replay        sends the turns and judges what reached the tap
baselines     a sliding window, and masking old output
contenders    starts Elbowroom and its peers
results       the raw results on disk, and the table
picture       prompt size per turn, as SVG
command       the command line
"""

from lab.bench.compaction.command import main

__all__ = ["main"]
