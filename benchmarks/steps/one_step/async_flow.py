"""The smallest async flow, as a user would write it, for timing a whole process."""

import asyncio

from segue.aio import flow, step


@step
async def produce() -> str:
    return "x" * 1024


@flow
async def main() -> str:
    return f"{len(await produce())} characters"


if __name__ == "__main__":
    print(asyncio.run(main()))
