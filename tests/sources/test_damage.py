import pytest
from damage_campaign import WRITERS, faults_of


@pytest.mark.campaign
@pytest.mark.parametrize("name", WRITERS)
def test_damaged_copies_are_read_or_refused(name):
    assert faults_of(name, 6 if name.endswith(".mat") else 25) == []
