"""Usage: get.py LIBRARY URL. Prints the body, as that library fetches it by default."""

import asyncio
import importlib
import sys

name, url = sys.argv[1:]
library = importlib.import_module(name)


async def with_aiohttp():
    async with library.ClientSession() as session, session.get(url) as reply:
        return await reply.text()


GET = {
    "urllib.request": lambda: library.urlopen(url).read().decode(),
    "urllib3": lambda: library.PoolManager().request("GET", url).data.decode(),
    "requests": lambda: library.get(url).text,
    "httpx": lambda: library.get(url).text,
    "aiohttp": lambda: asyncio.run(with_aiohttp()),
}
print(GET[name]())
