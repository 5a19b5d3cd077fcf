"""The smallest flow, as a user would write it, for timing a whole process."""

from segue import flow, step


@step
def produce() -> str:
    return "x" * 1024


@flow
def main() -> str:
    return f"{len(produce())} characters"


if __name__ == "__main__":
    print(main())
