"""A fit that is killed, inside this process, whenever it has saved its checkpoint."""

from pathlib import Path

import pytest

from mpipca.engine.checkpoints.journal import Journal


class Killed(BaseException):
    pass


def fitted_despite_kills(fit, *arguments, most_runs, **options):
    """Start the fit again after each kill, and return its model."""
    save = Journal.save

    def dying(*saved):
        save(*saved)
        raise Killed

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Journal, "save", dying)
        for _ in range(most_runs):
            try:
                return fit(*arguments, checkpoint="c.h5", checkpoint_every=0, **options)
            except Killed:
                assert Path("c.h5").exists()
    pytest.fail("the job makes no headway")
