"""The smallest flow: one agent looks at this folder and answers one question.

segue run example:hello --question "How are errors handled?"
"""

from segue import agent, flow


@flow
def hello(question: str = "What is this project, and where should a newcomer start reading?") -> str:
    """Answer QUESTION about the files here."""
    return agent(access="read")(f"{question}\nAnswer in a few sentences, from the files here, and name those you used.")
