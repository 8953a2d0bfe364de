"""Ticket.__await__. Before Python 3.12, asyncio needs more of its result than PyO3's coroutines have."""

from ._native import Ticket


async def reach(ticket: Ticket) -> None:
    await ticket.reached()
