"""What a step of the preparation is. The steps themselves are in `steps/`.

A step owns its life: which options it takes, what it sums and learns, how it applies and inverts,
and under which names it is stored. Every method does nothing by default.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, Self

from mpipca.arrays import Array, State
from mpipca.declaring import is_given
from mpipca.kernels.blocks.base import Block
from mpipca.labels.features import Features
from mpipca.options import ReadOptions
from mpipca.preparation.rows import Rows
from mpipca.preparation.statistics import Statistics
from mpipca.sources.base import Source

if TYPE_CHECKING:
    from mpipca.preparation.pipeline import Preparation

BY_COLUMN = 62  # the steps from this place on may be given only a few columns, with all of their rows

# Finds a set of the fit's input columns, given by flags and by names, in other input. None is all of them.
FindColumns = Callable[[Array | None, list[str] | None], Array | None]


@dataclass(frozen=True)
class Entry:
    """Where a step's field comes from, and where it goes."""

    stored_as: str | None = None  # in models and summaries. A release fixes it for ever
    option: str | None = None  # that gives its value
    by_feature: bool = False  # its last axis runs over the selected features
    is_required: bool = False  # a file that has the step is damaged without it
    must_agree: bool = True  # between summaries that are merged


def entry(stored_as: str | None, default: Any = None, **traits: Any) -> Any:
    """Declare a field of a step, with the traits of `Entry`. One that is stored as None lasts for one job."""
    return field(default=default, metadata={"entry": Entry(stored_as, **traits)})


def setting(option: str, default: Any = None, **traits: Any) -> Any:
    """Declare a field that holds an option's value, and is stored under the option's name."""
    return entry(option, default, option=option, **traits)


def by_feature(stored_as: str, is_required: bool = True, **traits: Any) -> Any:
    """Declare an array (..., d). The step sees only the columns that reach it; files have NaN for others."""
    return entry(stored_as, by_feature=True, is_required=is_required, **traits)


@dataclass(frozen=True)
class StepRequest:
    """What a new fit's steps are made from."""

    source: Source
    read: ReadOptions
    options: Mapping[str, Any]  # those of `read`, and the solver's
    is_feature: Array | None  # flags the input's columns that --select leaves, and that label no rows
    index: Array | None  # of the selected columns
    features: Features  # the selected ones
    outside: Array | None  # flags those of them that only fill up a selection's grid
    read_small: Callable[[Any, str, int], tuple[Source, Array]]
    can_read: bool  # false in a dry run


class TrainingRows(Protocol):
    """The rows as they reach a step that learns: all columns by passes, or a few that are held whole."""

    @property
    def n_rows(self) -> int: ...

    @property
    def shift(self) -> Array:
        """A point (d) near the mean, which the blocks subtract. Before `Gaps` there is none."""

    @property
    def unseen(self) -> Array:
        """Flags the columns that have no value in a sample."""

    @property
    def weights(self) -> Array | None:
        """The weight of every row, if they are weighted."""

    def width(self, step: "Step") -> int:
        """How many columns reach the step."""

    def summed(
        self, step: "Step", empty: State, add: Callable[[State, Block], None], stage: str = ""
    ) -> State:
        """Sum something over all rows: `add` adds each float64 block to the `empty` arrays, which come back.

        A step may ask once for each `stage`.
        """

    def statistics(self, step: "Step") -> Statistics:
        """Each column's mean and scale, which a step may ask for in place of sums of its own."""

    def advance(self, step: "Step", preparation: "Preparation") -> "Preparation":
        """Let the rows pass a step that has learned. Gives the preparation without what the step drops."""


@dataclass(frozen=True, eq=False)
class Step:
    """One thing that is done to the rows. A step is frozen, so what it learns comes back as a new one."""

    name: ClassVar[str]  # of its sums in a checkpoint
    place: ClassVar[int]  # steps run by rising place
    needs_whole_rows: ClassVar[bool]  # or else it treats each column by itself
    # Where it leaves each column's values. The shift follows them.
    leaves: ClassVar[Literal["in place", "centred", "elsewhere"]] = "elsewhere"
    can_wait: ClassVar[bool] = False  # it can learn from the solver's first pass
    why_dropped: ClassVar[str] = ""  # ends the sentence "Left out 5 rows, ..."

    def __init_subclass__(cls, *, name: str, place: int, needs_whole_rows: bool) -> None:
        cls.name = name
        cls.place = place
        cls.needs_whole_rows = needs_whole_rows

    @classmethod
    def entries(cls) -> dict[str, Entry]:
        """The declaration of each of its fields, by the field's name."""
        if forgotten := [item.name for item in fields(cls) if "entry" not in item.metadata]:
            raise TypeError(f"{cls.__name__}.{forgotten[0]} must be declared with entry() or its like.")
        return {item.name: item.metadata["entry"] for item in fields(cls)}

    @classmethod
    def requested(cls, request: StepRequest) -> Self:
        """The step that a fit's options ask for, before it has learned."""
        given = {name: request.options.get(one.option) for name, one in cls.entries().items() if one.option}
        return cls(**{name: value for name, value in given.items() if is_given(value)})

    @property
    def is_on(self) -> bool:
        """Whether it does anything. Only such steps are part of a preparation."""
        return any(is_given(getattr(self, name)) for name in self.entries())

    # Learning

    @property
    def learns(self) -> bool:
        """Whether it must see the data before it can be applied."""
        return type(self).learned is not Step.learned

    def learned(self, training: TrainingRows) -> Self:
        """The step with what it needs to know about the rows that reach it."""
        return self

    def narrowed(self, preparation: "Preparation", source: Source) -> tuple["Preparation", Array | None]:
        """The preparation without the features that this step has learned to drop, and the rows it keeps."""
        return preparation, None

    def findings(self) -> dict[str, int]:
        """Counts from its learning, which add up over the columns."""
        return {}

    def report(self, findings: Mapping[str, int], preparation: "Preparation", source: Source) -> None:
        """Tell the user of the findings over all columns, or refuse them."""

    # Applying

    @property
    def changes_rows(self) -> bool:
        """Whether `apply` does anything."""
        return type(self).apply is not Step.apply

    @property
    def computes_values(self) -> bool:
        """Whether it gives new float64 values, and does not just pick some."""
        return self.changes_rows

    @property
    def decodes(self) -> bool:
        """Whether it needs genotypes as numbers, which take 32 times the room of their codes."""
        return self.changes_rows or self.learns

    @property
    def drops_rows(self) -> bool:
        return False

    @property
    def factor(self) -> Array | None:
        """What the products multiply each column by, after all steps and the centring."""
        return None

    @property
    def noise(self) -> Array | float:
        """The deviation that its rounding may leave in a constant column."""
        return 0

    def reads_only(self, index: Array) -> bool:
        """Whether it does without the input's other columns. Asked of the steps before `Select`."""
        return not self.changes_rows

    def placed_in(self, preparation: "Preparation") -> Self:
        """The step as it is applied, if that depends on the other steps."""
        return self

    def apply(self, rows: Rows) -> Rows:
        """The rows after this step. They may be sparse, and must not be written to."""
        return rows

    def invert(self, values: Array, numbers: Array) -> Array:
        """Dense rows with these numbers as they were before this step, if it can tell. May work in place."""
        return values

    def column_before(self, column: int) -> int:
        """The place that one of its columns had before this step."""
        return column

    # Meeting other input

    @property
    def row_labels(self) -> list[str]:
        """The labels of the rows that it reads, and that scores must carry for `invert`."""
        return []

    def for_columns(self, find: FindColumns) -> Self:
        """The step for other input, in which `find` locates any columns that it knows by their place."""
        return self

    def for_rows(self, source: Source | None, are_all_used: bool, are_scores: bool) -> Self:
        """The step for this source's rows, or for rows without labels.

        `are_all_used` says that no earlier step drops any, and `are_scores` that they are to be inverted.
        """
        return self

    def of_rows(self, index: Array) -> Self:
        """The step for only the rows at these places, before it has learned."""
        return self

    # Planning

    @property
    def numbers_per_feature(self) -> int:
        """How many numbers it sums or learns for each feature, if that is more than a few."""
        return 0

    @property
    def most_features(self) -> int | None:
        """How many features it will leave, if that is known beforehand."""
        return None
