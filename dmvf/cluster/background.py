"""Hold an asynchronous context open from synchronous code."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from threading import Thread
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def in_background(context: AbstractAsyncContextManager[T], timeout: float) -> Iterator[T]:
    """Enter `context` on a thread of its own, and leave it there however the caller leaves.

    Signals raise in the main thread only, so they cannot cut a start-up or a shutdown in half.
    """
    entered: Future[T] = Future()
    released: Future[None] = Future()

    async def hold() -> None:
        try:
            async with context as value:
                entered.set_result(value)
                await asyncio.Event().wait()
        except Exception as error:
            if entered.done():
                raise
            entered.set_exception(error)

    async def hold_until_released() -> None:
        holding = asyncio.create_task(hold())
        await asyncio.wrap_future(released)
        holding.cancel()
        with suppress(asyncio.CancelledError):
            await holding

    thread = Thread(target=asyncio.run, args=[hold_until_released()], name="dmvf-cluster", daemon=True)
    try:
        thread.start()
        yield entered.result(timeout)
    finally:
        released.set_result(None)
        thread.join()
