"""The remote end of an SSH worker: read a nanny's arguments from standard input, and run until it closes."""

import asyncio
import json
import sys

from distributed import Nanny


async def main() -> None:
    stdin = asyncio.StreamReader(limit=2**20)
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(stdin), sys.stdin)
    async with Nanny(**json.loads(await stdin.readline())) as nanny:
        endings = [asyncio.create_task(stdin.read()), asyncio.create_task(nanny.finished())]
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)


if __name__ == "__main__":
    asyncio.run(main())
