"""A cut as JSON. Its map of messages is large and never changes, so status.json leaves the map out."""

from dataclasses import asdict

from proxy.compactor.description import Message, Run
from proxy.conversation.cut_history import CutRecord
from proxy.status import schema


def listed(record: CutRecord, *, in_force: bool) -> schema.ListedCut:
    return schema.ListedCut(**vars(_cut(record)), in_force=in_force)


def with_map(record: CutRecord) -> schema.CutWithMap:
    cut_map = record.map
    groups = [
        schema.MessageGroup(role.name.lower(), tools, **asdict(totals))
        for (role, tools), totals in cut_map.groups.items()
    ]
    messages = [message_row(row) for row in cut_map.rows]
    return schema.CutWithMap(**vars(_cut(record)), groups=groups, messages=messages)


def message_row(row: Message | Run) -> schema.MessageRow:
    fate = row.fate.name.lower() if row.fate else None
    if isinstance(row, Run):
        return schema.MessageRow(row.number, row.tokens, fate, count=row.count)
    role, reason = row.role.name.lower(), row.reason.name.lower() if row.reason else None
    return schema.MessageRow(row.number, row.tokens, fate, role=role, tools=row.tools, reason=reason)


def _cut(record: CutRecord) -> schema.Cut:
    return schema.Cut(
        id=record.id,
        time=record.time,
        turn=record.turn,
        first_used=record.first_used,
        before=record.before,
        after=record.after,
        shortened_tools=record.shortened_tools,
        summary=record.has_summary,
        whole=record.totals.whole,
        shortened=record.totals.shortened,
        gone=record.totals.gone,
    )
