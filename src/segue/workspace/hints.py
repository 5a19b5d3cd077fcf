"""Points at a likely slip in a worktree's options."""

from __future__ import annotations

from segue.core.branch import Branch, current
from segue.workspace import patterns
from segue.workspace.folder import ignored, ignored_but_for_tools
from segue.workspace.git import split
from segue.workspace.site import Site


def warn_of_typos(branch: Branch, site: Site, protect: list[str], copy: list[str]) -> None:
    """Once in an attempt for each pattern. It may be meant for files that do not exist yet, so it is no error."""
    checked, names = site.tracker.checked_patterns, set[str]()
    for option, pattern in [("protect", each) for each in protect] + [("copy", each) for each in copy]:
        if (option, pattern) in checked or pattern.startswith("!"):
            continue
        checked.add((option, pattern))
        [rooted] = patterns.from_root([pattern], site.prefix)
        if (site.repo.root / rooted.lstrip("/")).exists():
            continue
        names = names or set(split(site.repo.git("ls-tree", "-r", "-z", "--name-only", site.past.base)))
        unseen = ignored(site.repo, site.repo.root) if option == "copy" else []
        if rooted[1:] not in names and not any(map(patterns.matcher([rooted]), [*names, *unseen])):
            branch.span.emit(
                "log", {"level": "warning", "message": f"`{option}` has {pattern!r}, which matches no file."}
            )


def left_behind() -> str:
    """In a worktree, a hint at the checkout's ignored files that it lacks. Otherwise empty."""
    site = current("left_behind").site
    if not isinstance(site, Site):
        return ""
    names = ignored_but_for_tools(site.repo, site.repo.root)
    copied = patterns.matcher(site.recipe.copy)
    missing = [name for name in names if not (copied(name) or (site.path / name).exists())]
    if not missing:
        return ""
    missing.sort(key=lambda name: (".env" not in name, name.endswith("/")))
    return (
        f"\nThe worktree lacks the checkout's ignored files: {', '.join(missing[:5])}. "
        "If the check needs them, bring them with worktree(copy=[...]), or make them with setup=."
    )
