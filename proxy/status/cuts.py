"""A cut as JSON. Its map is large and never changes, so it has a path of its own."""

from dataclasses import asdict

from proxy.compactor.description import Message, Run
from proxy.dialects.jsontree import Json
from proxy.pipeline.cut_history import CutRecord


def in_brief(record: CutRecord) -> Json:
    return {
        "id": record.id,
        "time": round(record.time, 1),
        "turn": record.turn,
        "before": record.before,
        "after": record.after,
        "shortened_tools": record.shortened_tools,
        "summary": record.has_summary,
    } | asdict(record.totals)


def with_map(record: CutRecord) -> Json:
    cut_map = record.map
    return in_brief(record) | {
        "groups": [
            {"role": role.name.lower(), "tools": tools} | asdict(totals)
            for (role, tools), totals in cut_map.groups.items()
        ],
        "messages": [_row(row) for row in cut_map.rows],
    }


def _row(row: Message | Run) -> Json:
    common = {"number": row.number, "tokens": row.tokens, "fate": row.fate and row.fate.name.lower()}
    if isinstance(row, Run):
        return common | {"count": row.count, "role": None, "tools": [], "reason": None}
    reason = row.reason.name.lower() if row.reason else None
    return common | {"count": 1, "role": row.role.name.lower(), "tools": row.tools, "reason": reason}
