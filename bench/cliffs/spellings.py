"""Other ways to write any kernel's body. Each gives it back unchanged if it finds nothing to do."""

import itertools
import random
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

REDUCTION = r"\b(?:sum|max|min)\("


def depths(text: str) -> Iterator[int]:
    """How many brackets are open after each character."""
    return itertools.accumulate((c in "([") - (c in ")]") for c in text)


def split(text: str, separator: str) -> list[str]:
    """At each separator that no bracket holds."""
    outside = [depth == 0 for depth in depths(text)]
    cuts = [found.start() for found in re.finditer(re.escape(separator), text)]
    ends = [cut for cut in cuts if outside[cut]]
    starts = [0, *(end + len(separator) for end in ends)]
    return [text[start:end] for start, end in zip(starts, [*ends, len(text)], strict=True)]


def with_brackets(text: str, opening: str, change: Callable[[str, str], str]) -> str:
    """Replaces each match of `opening` up to its closing bracket, given that and what it holds."""
    found = re.search(opening, text)
    if not found:
        return text
    end = found.end() + list(depths(text[found.end() :])).index(-1)
    inside = with_brackets(text[found.end() : end], opening, change)
    rest = with_brackets(text[end + 1 :], opening, change)
    return text[: found.start()] + change(found[0], inside) + rest


def renamed(text: str, names: dict[str, str]) -> str:
    return re.sub(r"\b[A-Za-z_]\w*", lambda word: names.get(word[0], word[0]), text)


@dataclass(frozen=True)
class Definition:
    text: str
    name: str
    ranges: list[str]
    value: str

    @property
    def indices(self) -> list[str]:
        return [each.split()[0] for each in self.ranges]


def statements(body: str) -> list[str]:
    return [" ".join(statement.split()) for statement in body.split(";")[:-1]]


def definitions(body: str) -> list[Definition]:
    """Those with axes. A scatter is none."""
    found = (re.fullmatch(r"(\w+)\[(\w+ < [^]]*)\] = (.*)", text) for text in statements(body))
    return [Definition(each[0], each[1], each[2].split(", "), each[3]) for each in found if each]


def joined(lines: list[str]) -> str:
    return "".join(f"  {line};\n" for line in lines)


def inlined(body: str, outputs: Collection[str], rng: random.Random) -> str:
    """Writes out the intermediates that are read only at plain indices."""
    fresh = (f"u{number}" for number in itertools.count())
    for name in rng.sample(names := [each.name for each in definitions(body)], len(names)):
        (own,) = (each for each in definitions(body) if each.name == name)
        others = joined([text for text in statements(body) if text != own.text])
        reads = re.findall(rf"\b{name}\[([^]]*)\]", others)
        clauses = re.findall(r" for ([^)]*)", own.value)
        is_plain = all(re.fullmatch(r"[a-z]\w*(, [a-z]\w*)*", read) for read in reads)
        # Nobody writes a reduction twice, or a long formula many times.
        is_brief = len(reads) == 1 or (not clauses and len(reads) * len(own.value) < 200)
        if name in outputs or f"{name}[" in own.value or not is_plain or not is_brief:
            continue
        bound = re.findall(r"\b([a-z]\w*) < ", " ".join(re.findall(r" for (.*)", own.value)))

        def value(_: str, subscripts: str, own: Definition = own, bound: list[str] = bound) -> str:
            names = {index: next(fresh) for index in bound}
            names |= dict(zip(own.indices, subscripts.split(", "), strict=True))
            return f"({renamed(own.value, names)})"

        body = with_brackets(others, rf"\b{name}\[", value)
    return body


def axes_reordered(body: str, outputs: Collection[str], rng: random.Random) -> str:
    """Gives the intermediates of each rank one other order of axes."""
    orders: dict[int, list[int]] = {}
    for own in definitions(body):
        rank = len(own.ranges)
        if own.name in outputs or rank < 2:
            continue
        others = list(itertools.permutations(range(rank)))[1:]
        order = orders.setdefault(rank, list(rng.choice(others)))

        def reordered(opening: str, subscripts: str, order: list[int] = order) -> str:
            return f"{opening}{', '.join(split(subscripts, ', ')[axis] for axis in order)}]"

        body = with_brackets(body, rf"\b{own.name}\[", reordered)
    return body


def terms_reordered(body: str, _outputs: Collection[str], _rng: random.Random) -> str:
    """Reverses the factors of each reduction, and its ranges if they are fixed."""

    def reverse(opening: str, inside: str) -> str:
        term, *over = split(inside, " for ")
        if not over:
            return f"{opening}{inside})"
        factors, ranges = split(term, " * "), split(over[0], ", ")
        if all(len(split(factor, " ")) == 1 for factor in factors):
            factors.reverse()
        if all(re.fullmatch(r"\w+ < \d+", each) for each in ranges):
            ranges.reverse()
        return f"{opening}{' * '.join(factors)} for {', '.join(ranges)})"

    return with_brackets(body, REDUCTION, reverse)


def as_scatter(body: str, outputs: Collection[str], _rng: random.Random) -> str:
    """Writes each output that is one reduction as an accumulation."""
    for own in definitions(body):
        found = re.fullmatch(r"(sum|max|min)\((.*)\)", own.value)
        if own.name not in outputs or not found or min(depths(found[2])) < 0:
            continue
        term, *over = split(found[2], " for ")
        if over and f"{own.name}[" not in term:
            target = f"{own.name}[{', '.join(own.indices)}] {found[1].replace('sum', '+')}="
            body = body.replace(own.text, f"{target} {term} for {', '.join(own.ranges + over)}")
    return body


RESPELLINGS = {
    "inlined": inlined,
    "axes reordered": axes_reordered,
    "terms reordered": terms_reordered,
    "as a scatter": as_scatter,
}
