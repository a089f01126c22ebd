from contextlib import closing

import pytest

from convloom.boards import load_board
from convloom.errors import MissingToolError
from convloom.soc.simulation.link import SimulatedLink
from convloom.soc.software import find_compiler


@pytest.fixture(scope="session")
def board():
    """`ecpix-5`, where its firmware can be compiled."""
    try:
        find_compiler()
    except MissingToolError as error:
        pytest.skip(str(error))
    return load_board("ecpix-5")


@pytest.fixture(scope="module")
def link(board):
    with closing(SimulatedLink(board)) as link:
        yield link
