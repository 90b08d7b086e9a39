"""The words in which a family says where a file keeps each weight, and what to do to it on the way in.

A source is one of these:

- A tensor's name, with {} for the layer's number.
- A tuple of sources: the first that the file has.
- A function from the layer's spec to a source.
- A `Recipe`, which makes the weight from other sources.

Nothing is read here: each gives a lazy `Tensor`. A vector is a matrix of one column, so that the same words
serve for a projection and for its bias.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ..config import Attention, LayerSpec
from ..quant import FLOAT_TYPES, Floats
from ..tensors import Tensor
from ..views import Computed, Picked, Stacked, Transposed

Shape = tuple[int, ...]


class Recipe(ABC):
    @abstractmethod
    def is_in(self, place: "Place") -> bool:
        """Whether the file has what it is made from."""

    @abstractmethod
    def make(self, place: "Place", shape: Shape) -> Tensor: ...


Source = str | Recipe | tuple["Source", ...] | Callable[[LayerSpec], "Source"]

Naming = Mapping[str, Source]
"""The source of each role. `formats/roles.py` lists the roles, which are mostly the fields of `Layer`."""


@dataclass(frozen=True)
class Place:
    """One layer of one file."""

    layer: int
    spec: LayerSpec
    shapes: Mapping[str, Shape]  # of the layer's roles; the experts' are (count, rows, columns)
    names: Collection[str]  # of the file's tensors
    take: Callable[[str, Shape], Tensor]  # refuses a tensor that is missing or has another shape

    def has(self, source: Source) -> bool:
        match source:
            case str():
                return source.format(self.layer) in self.names
            case tuple():
                return any(map(self.has, source))
            case Recipe():
                return source.is_in(self)
        return self.has(source(self.spec))

    def plain_names(self, source: Source) -> list[str]:
        """The tensors that it could take as they are."""
        match source:
            case str():
                return [source.format(self.layer)]
            case tuple():
                return [name for one in source for name in self.plain_names(one)]
            case Recipe():
                return []
        return self.plain_names(source(self.spec))

    def find(self, source: Source, shape: Shape) -> Tensor:
        match source:
            case str():
                return self.take(source.format(self.layer), shape)
            case tuple():
                return self.find(next(filter(self.has, source), source[0]), shape)
            case Recipe():
                return source.make(self, shape)
        return self.find(source(self.spec), shape)


@dataclass(frozen=True)
class _FromOne(Recipe):
    source: Source

    def is_in(self, place: Place) -> bool:
        return place.has(self.source)


Turns = Literal["once", "by head", "by row"]


@dataclass(frozen=True)
class _Part(_FromOne):
    roles: tuple[str, ...]
    role: str
    turns: Turns

    def make(self, place: Place, shape: Shape) -> Tensor:
        *experts, rows, columns = shape
        sizes = {role: place.shapes[role][-2] for role in self.roles if role in place.shapes}
        whole = place.find(self.source, (*experts, sum(sizes.values()), columns))
        mixer = place.spec.mixer
        heads = mixer.heads if isinstance(mixer, Attention) else 1
        turns = {"once": 1, "by head": heads, "by row": rows}[self.turns]
        runs = [size // turns for size in sizes.values()]
        period, run, first = sum(runs), rows // turns, sum(runs[: list(sizes).index(self.role)])
        if run == 1:
            return Picked(whole, period, [first])
        return Stacked([whole[start : start + run] for start in range(first, whole.rows, period)])


def fused(source: Source, *roles: str, turns: Turns = "once") -> dict[str, Source]:
    """One tensor holds the rows of all of `roles`, which take turns in it, or in each of its experts."""
    return {role: _Part(source, roles, role, turns) for role in roles}


@dataclass(frozen=True)
class EachExpert(Recipe):
    """Every expert has a tensor of its own. The second {} of the name is the expert's number."""

    name: str

    def is_in(self, place: Place) -> bool:
        return self.name.format(place.layer, 0) in place.names

    def make(self, place: Place, shape: Shape) -> Tensor:
        return Stacked([place.take(self.name.format(place.layer, n), shape[1:]) for n in range(shape[0])])


class ColumnsFirst(_FromOne):
    """Each expert's matrix is stored transposed."""

    def make(self, place: Place, shape: Shape) -> Tensor:
        count, rows, columns = shape
        whole = place.find(self.source, (count, columns, rows))
        whole = whole if whole.encoding in FLOAT_TYPES else whole.converted("f32")
        return Stacked([Transposed(whole[n * columns : (n + 1) * columns]) for n in range(count)])


@dataclass(frozen=True)
class Folded(_FromOne):
    """A vector with some arithmetic done once, at load, that the model would do for every token."""

    function: Callable[[Floats], Any]

    def make(self, place: Place, shape: Shape) -> Tensor:
        return Computed(place.find(self.source, shape), shape[-1], self.function)


def one_plus(naming: Naming, *roles: str) -> dict[str, Source]:
    """For RMSNorms that multiply by 1 + their weights."""
    return {role: Folded(naming[role], lambda gains: 1 + gains) for role in roles}


def by_mixer(attention: Source, recurrent: Source) -> Source:
    return lambda spec: attention if isinstance(spec.mixer, Attention) else recurrent


def either(*namings: Naming) -> dict[str, Source]:
    """Several layouts: a role comes from the first of them in which the file has it."""
    roles = dict.fromkeys(role for naming in namings for role in naming)
    return {role: tuple(naming[role] for naming in namings if role in naming) for role in roles}
