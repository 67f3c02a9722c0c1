"""How threads share a launch. A helper spins for a while between launches, since waking it costs more."""

from numpy import int64

from acl_ops.cpu.job import Board
from acl_ops.cpu.kernels.lowlevel import call, fetch, fetch_and_add, pointer

TICKET, FUNCTION, ARGUMENTS, YIELD = Board.TICKET, Board.FUNCTION, Board.ARGUMENTS, Board.YIELD
BUSY, COUNTER = Board.BUSY, Board.COUNTER
SPINS_PER_YIELD = 2**12
SPINS_BEFORE_SLEEP = 2**19


def lead(board: int, launch: int) -> None:
    """`launch` holds the address of a function and that of its arguments."""
    words = pointer(board, int64)
    words[FUNCTION], words[ARGUMENTS], words[COUNTER] = (
        pointer(launch, int64)[0],
        pointer(launch, int64)[1],
        0,
    )
    fetch_and_add(board + 8 * TICKET, 1)
    call(words[FUNCTION], board + 8 * COUNTER, words[ARGUMENTS])
    fetch_and_add(board + 8 * TICKET, 1)
    spins = 0
    while fetch(board + 8 * BUSY):
        spins += 1
        if spins % SPINS_PER_YIELD == 0:
            call(words[YIELD], 0, 0)


def follow(board: int, _: int) -> None:
    """Returns when there has been no launch for a while."""
    words, served, spins = pointer(board, int64), 0, 0
    while spins < SPINS_BEFORE_SLEEP:
        spins += 1
        ticket = fetch(board + 8 * TICKET)
        if ticket % 2 and ticket != served:
            fetch_and_add(board + 8 * BUSY, 1)
            if fetch(board + 8 * TICKET) == ticket:  # still open, so the leader will wait for us
                call(words[FUNCTION], board + 8 * COUNTER, words[ARGUMENTS])
            fetch_and_add(board + 8 * BUSY, -1)
            served, spins = ticket, 0
        elif spins % SPINS_PER_YIELD == 0:
            call(words[YIELD], 0, 0)
