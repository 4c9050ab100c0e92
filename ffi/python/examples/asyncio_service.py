"""An asyncio service with a task for each client, and three clients that call it at once."""

import asyncio
import contextlib
import os

from spinwire import ConnectionClosedError
from spinwire.asyncio import Listener, Peer, Worker


async def answer(client: Peer) -> None:
    with contextlib.suppress(ConnectionClosedError):
        while True:
            question = await client.recv()
            await client.send(bytes(question).upper())


async def serve(listener: Listener, clients: int) -> None:
    async with asyncio.TaskGroup() as tasks:
        for _ in range(clients):
            tasks.create_task(answer(await listener.accept()))


async def ask(service: str, question: str) -> str:
    async with Worker() as worker, asyncio.timeout(60):
        server = await worker.connect(service)
        await server.send(question.encode())
        return str(await server.recv(), "utf-8")


async def main() -> None:
    questions = ["acme", "globex", "initech"]
    async with Worker() as worker, worker.listen(f"upper-{os.getpid()}") as listener:
        serving = asyncio.create_task(serve(listener, len(questions)))
        print("answers:", await asyncio.gather(*(ask(listener.name, question) for question in questions)))
        await serving


if __name__ == "__main__":
    asyncio.run(main())
