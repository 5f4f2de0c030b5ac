"""Which cases of a test belong to the quick set."""

import pytest


def in_campaign(*cases):
    """These cases of a parametrized test, marked so that only the campaign runs them. A tuple is one case."""
    spread = [case if isinstance(case, tuple) else (case,) for case in cases]
    return [pytest.param(*values, marks=pytest.mark.campaign) for values in spread]


def seeds(count, quick):
    """So many seeds, of which the quick set runs the first few."""
    return [*range(quick), *in_campaign(*range(quick, count))]
