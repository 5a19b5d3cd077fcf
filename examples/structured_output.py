"""Get typed values from an agent: a checked dataclass, a choice and a yes or no. Bad answers are sent back.

segue run example:structured_output -o project.json
"""

from dataclasses import asdict, dataclass

from segue import agent, cwd, flow


@dataclass
class Project:
    name: str
    purpose: str
    languages: list[str]
    key_files: list[str]


def files_exist(project: Project) -> None:
    """What this raises goes back to the agent, which answers again."""
    if missing := [path for path in project.key_files if not (cwd() / path).is_file()]:
        raise ValueError(f"These are not files: {', '.join(missing)}. Give paths relative to this folder.")


@flow
def structured_output() -> dict[str, object]:
    """Describe the project in this folder, as JSON."""
    reader = agent(access="read")
    project = reader.data(
        "Describe this project\nGive its purpose in one sentence, and up to five files that a newcomer should read.",
        Project,
        validate=files_exist,
    )
    kind = reader.choose("What kind of project is it?", ["library", "application", "service", "other"])
    return asdict(project) | {"kind": kind, "has_tests": reader.check("Does it have automated tests?")}
