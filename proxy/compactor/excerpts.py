"""Bringing cut text back when the user asks about it. The client resends everything, so no text is lost.

The search is SQLite's BM25, over an index that lives for one question.
"""

import math
import re
import sqlite3
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, replace

from proxy.compactor.clip import Weigh
from proxy.compactor.cut import Cut, Excerpt, Fate
from proxy.history import agents
from proxy.history.authors import QUESTION_MARKS, Source, is_prose, read_pieces
from proxy.history.timeline import Timeline
from proxy.history.view import CALLS, Kind, Role

_FOR_A_QUESTION, _FOR_OTHER_WORDS = 2 << 20, 1 << 18  # characters that are searched
_STEPS_READ = 4  # enough to tell the newest words from boilerplate
_TYPED = 1000  # characters; a longer message is taken for a paste
_A_FEW_WORDS = 20  # bytes
_HITS = 20
_NEIGHBOURS = {-1: 0.45, 0: 1.0, 1: 0.55, 2: 0.3, 3: 0.2}  # the share of a hit's score, by distance
_LABEL_WEIGHT = 12
_PASSAGE = re.compile(r".{1,450}\Z|.{150,400}?(?:\n|[.!?;] |[\u3002\uff1f])|.{200,400}\s|.{400}", re.DOTALL)
_WORD = re.compile(r"[^\W_]+")
_UNSPACED = re.compile(
    r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]{2,}"
)
_CAMEL_CASE = re.compile(r"[A-Z](?<=[a-z].)")


@dataclass(frozen=True, slots=True)
class _Passage:
    excerpt: Excerpt
    text: str
    is_cut: bool
    is_reply: bool
    is_question: bool


def allowance_for(space: int) -> int:
    """Return the weight that excerpts may take, of this much space for the history."""
    return min(space // 5, 1200)


def may_ask(timeline: Timeline, cut: Cut) -> bool:
    """Return whether the history ends in text that has no excerpts yet. This runs for every request."""
    newest = timeline.entries[timeline.last_reply_end :]
    has_text = any(entry.role is not Role.SYSTEM and Kind.TEXT in entry.kinds for entry in newest)
    return has_text and all(position < timeline.last_reply_end for position, _ in cut.excerpts)


def with_excerpts(timeline: Timeline, cut: Cut, allowance: int) -> Cut:
    """Add to the cut the hidden passages that the user's newest words are about."""
    words = [piece for piece in read_pieces(timeline, _STEPS_READ)[-1] if piece.source is Source.WORDS]
    if not words:
        return cut
    position = words[-1].position
    question = "\n".join(piece.text for piece in words if piece.position == position)
    is_paste = len(question) > _TYPED or (question.count("\n") > 4 and not is_prose(question))
    if is_paste:  # only a question in its first or last line is searched for
        lines = question.strip().split("\n")
        question = " ".join(line for line in (lines[0], lines[-1]) if len(line) < _TYPED and _asks(line))
    is_slight = not _asks(question) and len(question.encode(errors="replace")) < _A_FEW_WORDS
    if is_slight or _is_the_agents(timeline, position, words[-1].text):
        return cut
    passages = _passages(timeline, cut, position, _FOR_A_QUESTION if _asks(question) else _FOR_OTHER_WORDS)
    hits = _search(passages, question)
    allowance = int(allowance * _likelihood(passages, hits, _asks(question) and not is_paste))
    if timeline.has_calls:
        allowance //= 2  # an agent can look the rest up, and needs the room for its work
    excerpts = _best_excerpts(passages, hits, allowance, timeline.history.weigh)
    return replace(cut, excerpts=(*cut.excerpts, (position, excerpts))) if excerpts else cut


def _best_excerpts(
    passages: list[_Passage], hits: dict[int, float], allowance: int, weigh: Weigh
) -> tuple[Excerpt, ...]:
    """Choose among the cut passages that are hits or stand next to one, up to this weight."""
    scores: defaultdict[int, float] = defaultdict(float)
    for number, score in hits.items():
        for distance, share in _NEIGHBOURS.items():
            if 0 <= number + distance < len(passages) and passages[number + distance].is_cut:
                scores[number + distance] += share * score
    chosen: list[int] = []
    for number in sorted(scores, key=scores.__getitem__, reverse=True):
        is_joined = number - 1 in chosen or number + 1 in chosen
        allowance -= weigh(passages[number].text) + _LABEL_WEIGHT // (1 + is_joined)
        if allowance < 0 or (chosen and scores[number] < scores[chosen[0]] / 5):
            break
        chosen.append(number)
    return _joined([passages[number].excerpt for number in sorted(chosen)])


def _asks(text: str) -> bool:
    return any(mark in text for mark in QUESTION_MARKS)


def _is_the_agents(timeline: Timeline, position: int, text: str) -> bool:
    """Return whether the agent wrote this: it complains of the last reply, or repeats an earlier message."""
    if agents.COMPLAINT.match(text) and not _asks(text.partition("\n")[0]):
        return True
    digest = timeline.entries[position].digest
    return not _asks(text) and any(entry.digest == digest for entry in timeline.entries[:position])


def _likelihood(passages: list[_Passage], hits: dict[int, float], asks: bool) -> float:
    """Return how likely it is, from 0 to 1, that the user's words are about cut text.

    Nearly any words match something, so the best hit in cut text is held against the best in shown text.
    """

    def leads_to_cut_text(number: int) -> bool:
        following = passages[number + 1 : number + 3]
        return passages[number].is_cut or any(after.is_cut and after.is_reply for after in following)

    def is_earlier_exchange(number: int) -> bool:
        """Return whether a hit is only an earlier question that was worded alike, or its answer."""
        return asks and any(passage.is_question for passage in passages[max(number - 1, 0) : number + 1])

    cut = max((score for number, score in hits.items() if leads_to_cut_text(number)), default=0)
    rivals = (number for number in hits if not (leads_to_cut_text(number) or is_earlier_exchange(number)))
    shown = max(map(hits.__getitem__, rivals), default=0)
    rare_word = math.log(len(passages) + 1)  # about what a word scores that only one passage has
    if not asks:
        return float(cut > max(0.7 * rare_word, 1.4 * shown))
    return min(cut / max(shown, 0.7 * rare_word), 1) ** 2 * (cut > max(rare_word, shown) / 2) if cut else 0


def _passages(timeline: Timeline, cut: Cut, end: int, characters: int) -> list[_Passage]:
    """Split up to so many characters of the history into passages. Messages go before calls and results."""
    fates, gaps = cut.fates(), {place: spans for step in cut.steps for place, spans in step.gaps.items()}
    gone_parts = {place for step in cut.steps for place in step.gone_parts}
    quoted = [excerpt for _, run in cut.excerpts for excerpt in run]
    is_tool_use = [bool(entry.calls or entry.results) for entry in timeline.entries]
    passages = []
    for position in sorted(range(end), key=lambda at: (is_tool_use[at], -at)):
        is_gone = position < len(fates) and fates[position][0] is Fate.GONE
        is_reply = timeline.entries[position].role is Role.ASSISTANT and not is_tool_use[position]
        is_users = timeline.entries[position].role is Role.USER
        for number, part in enumerate(timeline.history.parts(timeline.indices[position])):
            place = (position, number)
            shown = [excerpt.span for excerpt in quoted if excerpt.place == place]
            is_text = part.kind in (Kind.TEXT, Kind.RESULT, *CALLS)
            for found in _PASSAGE.finditer(part.text, 0, max(characters, 0) * is_text):
                start, stop = found.span()
                is_cut = (
                    is_gone
                    or place in gone_parts
                    or any(start < last and first < stop for first, last, _ in gaps.get(place, ()))
                )
                is_cut = is_cut and not any(first <= start < last for first, last in shown)
                is_question = is_users and _asks(found[0])
                passages.append(
                    _Passage(Excerpt(place, (start, stop)), found[0], is_cut, is_reply, is_question)
                )
                characters -= stop - start
        if characters <= 0:
            break
    return sorted(passages, key=lambda passage: (passage.excerpt.place, passage.excerpt.span))


def _search(passages: list[_Passage], question: str) -> dict[int, float]:
    """Return the scores of the passages that match the question best, by their numbers."""
    terms = " OR ".join(f'"{term}"' for term in dict.fromkeys(_WORD.findall(_searchable(question).lower())))
    if not terms:
        return {}
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute(
            "CREATE VIRTUAL TABLE passages USING fts5(text, content='', tokenize='porter unicode61')"
        )
        rows = enumerate(_searchable(passage.text) for passage in passages)
        index.executemany("INSERT INTO passages(rowid, text) VALUES (?, ?)", rows)
        query = "SELECT rowid, -rank FROM passages WHERE passages MATCH ? ORDER BY rank LIMIT ?"
        return dict(index.execute(query, (terms, _HITS)))


def _searchable(text: str) -> str:
    """Split identifiers into words, and scripts that have no spaces into pairs of characters."""
    text = _CAMEL_CASE.sub(r" \g<0>", text.encode(errors="replace").decode())
    if text.isascii():
        return text
    return _UNSPACED.sub(lambda run: f" {' '.join(map(str.__add__, run[0], run[0][1:]))} ", text)


def _joined(excerpts: list[Excerpt]) -> tuple[Excerpt, ...]:
    joined: list[Excerpt] = []
    for excerpt in excerpts:
        if joined and (joined[-1].place, joined[-1].span[1]) == (excerpt.place, excerpt.span[0]):
            excerpt = Excerpt(excerpt.place, (joined.pop().span[0], excerpt.span[1]))
        joined.append(excerpt)
    return tuple(joined)
