"""Finding a model's variants among other people's, by ID and alleles. Nothing is guessed in silence."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from mpipca.arrays import Array
from mpipca.errors import listing, note, require, warn
from mpipca.labels.features import Features
from mpipca.labels.variants import Variants
from mpipca.units import count

# In place of a variant's number.
ABSENT = -1
_AMBIGUOUS = -2
_NO_ID = "."
_UNKNOWN_ALLELES = ("0", ".")  # as PLINK writes one that nobody has
_COMPLEMENTS = {"A": "T", "T": "A", "C": "G", "G": "C"}


@dataclass(frozen=True)
class Match:
    """Where an input has each of a model's variants, and which allele it counts."""

    places: Array  # of each wanted variant, or ABSENT
    is_swapped: Array  # the input counts the other allele


def match(wanted: Features, found: Features, owner: str, usual: Array, may_lack: bool) -> Match:
    """Find the wanted variants among those found. Absent ones are refused, unless the input `may_lack` them.

    `usual` is where the wanted ones once stood, which settles repeated IDs.
    """
    assert wanted.variants and found.variants
    is_usual = _stand_at(usual, wanted, found)
    places = usual if is_usual else _by_id(wanted, found)
    _refuse_ambiguous(places == _AMBIGUOUS, wanted, owner)
    mine, theirs, others = _numbered_alleles(wanted.variants, found.variants[np.maximum(places, 0)])
    as_given = _agreement(mine, theirs)
    as_swapped = _agreement(mine, theirs[:, ::-1])
    is_there = places >= 0
    does_agree = np.maximum(as_given, as_swapped) >= 0
    is_complement = np.maximum(_agreement(others, theirs), _agreement(others, theirs[:, ::-1])) == 2
    is_flipped = is_there & ~does_agree & is_complement
    is_palindrome = is_there & does_agree & (mine[:, 0] == others[:, 1]) & (mine[:, 0] > 0)
    lacks = {
        "absent": ~is_there,
        "with other alleles": is_there & ~does_agree & ~is_flipped,
        "on the other strand": is_flipped,
        "palindromic (A/T or C/G), whose strand then cannot be told": is_palindrome & is_flipped.any(),
    }
    is_lacking = np.any(list(lacks.values()), axis=0)
    _report_lacking(lacks, wanted, owner, may_lack)
    is_swapped = ~is_lacking & (as_swapped > as_given)
    _report_swapped(int(is_swapped.sum()), int((is_palindrome & ~is_lacking).sum()), owner)
    return Match(np.where(is_lacking, ABSENT, places), is_swapped)


def _stand_at(places: Array, wanted: Features, found: Features) -> bool:
    """Whether the wanted variants are at these places."""
    if places.max() >= found.count:
        return False
    there = found.subset(places)
    assert wanted.variants and there.variants
    return there.names == wanted.names and there.variants.lie_as(wanted.variants)


def _by_id(wanted: Features, found: Features) -> Array:
    """The place of each wanted variant by its ID.

    A repeated ID is told apart by its alleles, if they differ.
    """
    assert wanted.names and found.names and wanted.variants and found.variants
    numbers = {name: number for number, name in enumerate(found.names)}
    places = np.array([numbers.get(name, ABSENT) for name in wanted.names])
    repeated = {name for side in (wanted, found) for name, n in Counter(side.names).items() if n > 1}
    candidates = _by_id_and_alleles(found, repeated)
    for key, own in _by_id_and_alleles(wanted, repeated | {_NO_ID}).items():
        theirs = candidates.get(key, [ABSENT])
        is_clear = key[0] != _NO_ID and (theirs == [ABSENT] or len(own) == len(theirs) == 1)
        places[own] = theirs[0] if is_clear else _AMBIGUOUS
    return places


def _by_id_and_alleles(features: Features, ids: set[str]) -> dict[tuple[str, ...], list[int]]:
    """The places of the variants with these IDs."""
    assert features.names and features.variants
    alleles = features.variants.allele_texts
    places = defaultdict(list)
    for place, name in enumerate(features.names):
        if name in ids:
            places[name, *sorted(map(str.upper, alleles[place]))].append(place)
    return places


def _numbered_alleles(mine: Variants, theirs: Variants) -> tuple[Array, Array, Array]:
    """The alleles of each, and mine on the other strand, by common numbers. 0 is unknown, and -1 none."""
    names = [*_COMPLEMENTS, *map(str.upper, mine.allele_names + theirs.allele_names)]
    numbers = {name: number for number, name in enumerate(names, 1)} | dict.fromkeys(_UNKNOWN_ALLELES, 0)

    def numbered(names: list[str], alleles: Array) -> Array:
        return np.asarray(np.array([numbers.get(name.upper(), -1) for name in names])[alleles])

    complements = [_COMPLEMENTS.get(name.upper(), "") for name in mine.allele_names]
    own = numbered(mine.allele_names, mine.alleles)
    other = numbered(theirs.allele_names, theirs.alleles)
    return own, other, numbered(complements, mine.alleles)


def _agreement(one: Array, other: Array) -> Array:
    """How many known alleles of each variant are equal; -1 if any differ."""
    are_known = (one != 0) & (other != 0)
    return np.where((are_known & (one != other)).any(axis=1), -1, are_known.sum(axis=1))


def _refuse_ambiguous(flags: Array, wanted: Features, owner: str) -> None:
    require(
        not flags.any(),
        f"{count(int(flags.sum()), 'variant')} of the model cannot be told apart in {owner}, as their IDs "
        f"are repeated or missing: {_some(wanted, flags)}. Give both the fit's files and these unique IDs: "
        "plink2 --set-all-var-ids '@:#:$1:$2' --rm-dup exclude-all --make-bed.",
    )


def _report_lacking(lacks: dict[str, Array], wanted: Features, owner: str, may_lack: bool) -> None:
    if not (total := sum(int(flags.sum()) for flags in lacks.values())):
        return
    causes = (
        f"{flags.sum():,} {why} ({_some(wanted, flags)})" for why, flags in lacks.items() if flags.any()
    )
    fact = f"{owner} lacks {total:,} of the model's {count(wanted.count, 'variant')}: {'; '.join(causes)}."
    flip = " plink --flip turns a strand." if lacks["on the other strand"].any() else ""
    require(total < wanted.count, f"{fact} Check that both name their variants alike.{flip}")
    cure = "fit again on the variants that both have, with --select id=@FILE"
    require(may_lack, f"{fact} Give --missing mean to take the fit's means for those, or {cure}.{flip}")
    warn(f"{fact} They count as the fit's means, which shrinks the scores. To avoid that, {cure}.{flip}")


def _report_swapped(swapped: int, palindromes: int, owner: str) -> None:
    if swapped:
        note(f"Counted the other allele of {count(swapped, 'variant')}, as the model does.")
    if swapped and palindromes:
        warn(
            f"{owner} orders its alleles unlike the model, so the strand cannot be told for "
            f"{count(palindromes, 'palindromic variant')} (A/T or C/G). They are taken as on the model's "
            "strand, like all the others. If that is in doubt, fit without them, with --select id=@FILE."
        )


def _some(features: Features, flags: Array) -> str:
    names = features.names or []
    return listing(dict.fromkeys(names[place] for place in np.flatnonzero(flags)), 3)
