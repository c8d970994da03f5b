"""Showing what was done: logs, metrics and the status page. Only a recorded turn shows prompt text.

When a request ends, `narration` puts what happened into its conversation's `diary`. `day` serves the diaries,
`snapshot` the present, and `turns` the recording.
"""
