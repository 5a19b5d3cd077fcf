"""Map a codebase into parts, study the parts in parallel, and write up how they fit together.

segue run example:architecture_report -o ARCHITECTURE.md
"""

from dataclasses import dataclass

from segue import agent, cwd, flow, parallel, phase

MAP = """\
Map this codebase
Name at most {most} parts that together explain it, each with the relative path of its folder or file. Skim the layout \
and the entry points; others will read the parts. Leave out generated and vendored code."""

STUDY = """\
Study {part.name}, in {part.path}
Read the code, not only its documentation. Say what its job is, its main types and entry points, which other parts it \
calls, and what would surprise someone who changes it. Cite a file for each point."""

WRITE = """\
Write the architecture report
It is for an engineer who joins tomorrow. In Markdown: what the system does, a Mermaid diagram of the parts, a short \
section on each, one request followed from end to end, and the risks. Keep the citations. Where the studies disagree, \
read the code. Reply with the report alone.

{studies}"""


@dataclass
class Part:
    name: str
    path: str


def study(part: Part) -> str:
    return f"<study>\n{part.name}\n\n{agent(access='read')(STUDY.format(part=part))}\n</study>"


@flow
def architecture_report(most: int = 5) -> str:
    """Describe the codebase in this folder, in at most MOST parts."""

    def are_real(parts: list[Part]) -> None:
        if not 0 < len(parts) <= most:
            raise ValueError(f"Give from 1 to {most} parts.")
        if missing := [part.path for part in parts if not (cwd() / part.path).exists()]:
            raise ValueError(f"These paths do not exist: {', '.join(missing)}")

    architect = agent(access="read")
    with phase("Map"):
        parts = architect.data(MAP.format(most=most), list[Part], validate=are_real)
    with phase("Study"):
        studies = parallel(study, parts, key=lambda part: part.path)
    with phase("Write"):
        return architect(WRITE.format(studies="\n\n".join(studies)))
