"""The compaction benchmark: recorded agent transcripts, replayed turn by turn through each contender.

replay → contender → tap → llama-server (template and tokenizer only)

transcripts   reads the recordings and rewrites them for a setup
tap           stands where the model would, and keeps a prompt cache's books
replay        sends the turns and judges what reached the tap
contenders    starts Elbowroom and its peers
results       the raw results on disk, and the table
picture       prompt size per turn, as SVG
command       the command line
"""

from lab.bench.compaction.command import main

__all__ = ["main"]
