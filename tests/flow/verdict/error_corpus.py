"""Measures error grouping: `python -m tests.flow.verdict.error_corpus [FILE]`.

Each line of `errors.txt` is one error, with <placeholders> for what varies. The lines are
model-written in the forms of common clients, and model-labelled. Many differ from a neighbour in
one word. The rules were tuned on them; to measure new lines first, give a file of those.
"""

import random
import re
import string
import sys
import uuid
from collections import defaultdict
from pathlib import Path

from bqflow_widget.flow.job import Job
from bqflow_widget.flow.verdict.error_groups import group_by_error

WORDS = ["invoice", "summary", "acme", "zurich", "contract", "draft", "berlin", "photo", "notes"]
VARIANTS = 8
CORPUS = Path(__file__).with_name("errors.txt")


def messages(path):
    """Pairs of a line and a message made from it."""
    chance = random.Random(7)

    def word():
        return chance.choice(WORDS)

    def number(most=99_999):
        return chance.randint(1, most)

    fill = {
        "n": number,
        "word": word,
        "hex": lambda: f"{chance.getrandbits(64):016x}",
        "b62": lambda: "".join(chance.choices(string.ascii_letters + string.digits, k=20)),
        "uuid": lambda: uuid.UUID(int=chance.getrandbits(128)),
        "ip": lambda: f"10.{number(255)}.{number(255)}.{number(255)}",
        "host": lambda: f"{word()}.example.com",
        "url": lambda: f"https://{word()}.example.com/{word()}?page={number()}",
        "path": lambda: f"/tmp/{word()}/{word()}.pdf",
        "email": lambda: f"{word()}@{word()}.example",
        "time": lambda: f"2026-03-1{number(9)}T0{number(9)}:1{number(9)}:00.{number(999)}Z",
    }
    placeholder = re.compile(f"<({'|'.join(fill)})>")
    lines = path.read_text().splitlines()
    return [
        (line, placeholder.sub(lambda match: str(fill[match[1]]()), line))
        for line in lines
        for _ in range(VARIANTS)
    ]


def our_groups(texts):
    jobs = [Job(key=str(n), id="", state="failed", error=text) for n, text in enumerate(texts)]
    named = {job.key: name for name, group in group_by_error(jobs).items() for job in group}
    return [named[job.key] for job in jobs]


def mistakes(path=CORPUS):
    """The errors that share a group with another, and those that fall in several groups."""
    lines, texts = zip(*messages(path), strict=True)
    lines_in, groups_for = defaultdict(set), defaultdict(set)
    for line, group in zip(lines, our_groups(texts), strict=True):
        lines_in[group].add(line)
        groups_for[line].add(group)
    joined = {line for members in lines_in.values() if len(members) > 1 for line in members}
    return sorted(joined), sorted(line for line, groups in groups_for.items() if len(groups) > 1)


if __name__ == "__main__":
    corpus = Path(sys.argv[1]) if sys.argv[1:] else CORPUS
    joined, split = mistakes(corpus)
    total = len(messages(corpus)) // VARIANTS
    print(f"{total} errors, {len(joined)} wrongly joined, {len(split)} wrongly split")
