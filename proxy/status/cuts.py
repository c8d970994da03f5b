"""A cut as JSON. Its map is large and never changes, so it has a path of its own."""

from dataclasses import asdict

from proxy.compactor.description import Message, Run
from proxy.conversation.cut_history import CutRecord
from proxy.dialects.jsontree import Json


def in_brief(record: CutRecord) -> Json:
    return {
        "id": record.id,
        "time": round(record.time, 1),
        "turn": record.turn,
        "first_used": record.first_used,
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
        "messages": [row(each) for each in cut_map.rows],
    }


def row(each: Message | Run) -> Json:
    common = {"number": each.number, "tokens": each.tokens, "fate": each.fate and each.fate.name.lower()}
    if isinstance(each, Run):
        return common | {"count": each.count, "role": None, "tools": [], "reason": None}
    reason = each.reason.name.lower() if each.reason else None
    return common | {"count": 1, "role": each.role.name.lower(), "tools": each.tools, "reason": reason}
