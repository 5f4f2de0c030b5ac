"""The variants that genotypes count: where each lies, and its alleles. Their IDs are the features' names."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpipca.arrays import Array, add_prefix, strip_prefix
from mpipca.errors import listing, warn
from mpipca.units import count

_LABELS: dict[str, Callable[["_Labels"], Array]] = {
    "chrom": lambda own: own.variants.chromosome_texts,
    "position": lambda own: own.variants.positions,
    "id": lambda own: np.array(own.ids, object),
}
_NOT_AUTOSOMES = ("X", "Y", "XY", "PAR1", "PAR2", "Z", "W", "M", "MT")
_LONGEST_PADDED = 32  # characters, up to which texts are stored at one length
_HUMAN_CODES = ("23", "24", "25", "26")  # PLINK's for X, Y, XY and MT


class Words(list[str]):
    """A list of texts without spaces. It is sent to other ranks as one text, which is far faster."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _split, (" ".join(self),)

    def stored(self) -> Array | list[str]:
        """The texts for a file: at one length if they are short, which HDF5 writes far faster."""
        if max(map(len, self)) > _LONGEST_PADDED or not "".join(self).isascii():
            return self
        return np.array(self, bytes)


@dataclass(frozen=True, eq=False)
class Variants:
    """Each variant's chromosome, position and alleles. Texts are held as numbers, since few differ."""

    chromosome_names: list[str]
    allele_names: list[str]
    chromosomes: Array
    positions: Array
    alleles: Array  # (d, 2): the counted one, and the other

    @classmethod
    def of(cls, chromosomes: Array, positions: Array, alleles: Array) -> "Variants":
        """The variants with these chromosomes (d) and alleles (d, 2) as text, and these positions."""
        chromosome_names, chromosomes = _numbered(chromosomes)
        allele_names, alleles = _numbered(alleles)
        return cls(chromosome_names, allele_names, chromosomes, positions, alleles)

    @classmethod
    def joined(cls, parts: Sequence["Variants"]) -> "Variants":
        chromosome_names, chromosomes = _renumbered(
            [(one.chromosome_names, one.chromosomes) for one in parts]
        )
        allele_names, alleles = _renumbered([(one.allele_names, one.alleles) for one in parts])
        positions = np.concatenate([one.positions for one in parts])
        return cls(chromosome_names, allele_names, chromosomes, positions, alleles)

    @property
    def chromosome_texts(self) -> Array:
        return np.asarray(np.array(self.chromosome_names, object)[self.chromosomes])

    @property
    def allele_texts(self) -> Array:
        return np.asarray(np.array(self.allele_names, object)[self.alleles])

    @property
    def in_order(self) -> Array:
        """The variants' numbers in their order along the genome, with the chromosomes as they first came."""
        return np.lexsort((self.positions, self.chromosomes))

    def lie_as(self, other: "Variants") -> bool:
        """Whether the other variants have the same chromosomes and positions."""
        are_alike = np.array_equal(self.chromosome_texts, other.chromosome_texts)
        return are_alike and np.array_equal(self.positions, other.positions)

    def warn_of_sex_chromosomes(self) -> None:
        words = [name.upper().removeprefix("CHR") for name in self.chromosome_names]
        has_more_autosomes = any(word.isdecimal() and int(word) > int(_HUMAN_CODES[-1]) for word in words)
        is_odd = np.isin(words, _NOT_AUTOSOMES + (() if has_more_autosomes else _HUMAN_CODES))
        if (found := self.chromosomes[is_odd[self.chromosomes]]).size:
            names = listing(self.chromosome_names[number] for number in np.unique(found))
            warn(
                f"The fit includes {count(len(found), 'variant')} on sex chromosomes or mitochondria "
                f"({names}), which can part people by sex and not by ancestry. Keep the autosomes, as with "
                "--select chrom=1:22."
            )

    def __getitem__(self, index: Array) -> "Variants":
        arrays = {name: getattr(self, name)[index] for name in ("chromosomes", "positions", "alleles")}
        return replace(self, **arrays)

    def labels(self, ids: list[str]) -> Mapping[str, Array]:
        """The labels by which variants are selected."""
        return _Labels(self, ids)

    def columns(self) -> dict[str, Array]:
        """All that a table says of each variant, besides its ID."""
        counted, other = self.allele_texts.T
        return {
            "chrom": self.chromosome_texts,
            "position": self.positions,
            "allele": counted,
            "other_allele": other,
        }

    def stored(self) -> dict[str, Any]:
        return add_prefix("variants", vars(self))

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> "Variants | None":
        entries = strip_prefix("variants", stored)
        return cls(**entries) if entries else None

    def is_sound(self, d: int) -> bool:
        """Whether stored variants are d in number, and fit their own texts."""
        return (
            self.chromosomes.shape == self.positions.shape == (d,)
            and self.alleles.shape == (d, 2)
            and self.chromosomes.max() < len(self.chromosome_names)
            and self.alleles.max() < len(self.allele_names)
        )


@dataclass(frozen=True, eq=False)
class _Labels(Mapping[str, Array]):
    """The labels of some variants, each of which is made only when it is used."""

    variants: Variants
    ids: list[str]

    def __getitem__(self, name: str) -> Array:
        return _LABELS[name](self)

    def __contains__(self, name: object) -> bool:
        return name in _LABELS

    def __iter__(self) -> Iterator[str]:
        return iter(_LABELS)

    def __len__(self) -> int:
        return len(_LABELS)


def _split(text: str) -> Words:
    return Words(text.split())


def _renumbered(parts: list[tuple[list[str], Array]]) -> tuple[list[str], Array]:
    """Several results of `_numbered` as one."""
    names, numbers = _numbered(np.array([name for own, _ in parts for name in own], object))
    tables = np.split(numbers, np.cumsum([len(own) for own, _ in parts[:-1]], dtype=int))
    return names, np.concatenate([table[own] for table, (_, own) in zip(tables, parts, strict=True)])


def _numbered(texts: Array) -> tuple[list[str], Array]:
    """The distinct texts as they first come, and each text's number among them."""
    flat = texts.reshape(-1).tolist()
    numbers = {text: number for number, text in enumerate(dict.fromkeys(flat))}
    found = np.fromiter(map(numbers.__getitem__, flat), np.min_scalar_type(len(numbers)), len(flat))
    return list(numbers), found.reshape(texts.shape)
