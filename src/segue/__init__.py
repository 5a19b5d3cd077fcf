"""Durable workflows over coding agents, written as plain Python.

Each name is loaded when it is first used, so a flow pays only for the parts that it has.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from segue import notes as notes
    from segue.agents.agent import Agent as Agent
    from segue.agents.agent import agent as agent
    from segue.agents.errors import AgentCrashed as AgentCrashed
    from segue.agents.errors import AgentError as AgentError
    from segue.agents.errors import AgentMissing as AgentMissing
    from segue.agents.errors import ConversationLost as ConversationLost
    from segue.agents.errors import InvalidAnswer as InvalidAnswer
    from segue.agents.errors import LimitReached as LimitReached
    from segue.agents.errors import NotLoggedIn as NotLoggedIn
    from segue.agents.errors import OutOfScope as OutOfScope
    from segue.agents.errors import PermissionDenied as PermissionDenied
    from segue.agents.errors import Stuck as Stuck
    from segue.agents.errors import TooManyToolCalls as TooManyToolCalls
    from segue.agents.errors import Unsupported as Unsupported
    from segue.agents.tools import mcp_server as mcp_server
    from segue.agents.turn import Reply as Reply
    from segue.building.flow import build as build
    from segue.building.outcome import BuildFailed as BuildFailed
    from segue.building.outcome import BuildResult as BuildResult
    from segue.core.errors import BudgetExceeded as BudgetExceeded
    from segue.core.errors import JournalError as JournalError
    from segue.core.errors import NotRecordable as NotRecordable
    from segue.core.errors import RunBusy as RunBusy
    from segue.core.errors import SegueError as SegueError
    from segue.core.errors import StartFailed as StartFailed
    from segue.core.errors import TimedOut as TimedOut
    from segue.core.errors import UsageError as UsageError
    from segue.core.errors import WorkerFailed as WorkerFailed
    from segue.core.functions import step as step
    from segue.core.limiting import budget as budget
    from segue.core.narration import log as log
    from segue.core.narration import phase as phase
    from segue.core.narration import report as report
    from segue.core.parallel import Failure as Failure
    from segue.core.parallel import ParallelFailed as ParallelFailed
    from segue.core.parallel import parallel as parallel
    from segue.core.runs import Run as Run
    from segue.core.runs import RunUnfinished as RunUnfinished
    from segue.core.spawning import Spawned as Spawned
    from segue.core.spawning import spawn as spawn
    from segue.core.usage import Usage as Usage
    from segue.core.waits import ask as ask
    from segue.core.waits import sleep as sleep
    from segue.flows import Flow as Flow
    from segue.flows import flow as flow
    from segue.patterns.as_agent import as_agent as as_agent
    from segue.patterns.converge import Convergence as Convergence
    from segue.patterns.converge import Finding as Finding
    from segue.patterns.converge import converge as converge
    from segue.patterns.gate import Gate as Gate
    from segue.patterns.gate import GateFailed as GateFailed
    from segue.patterns.gate import gate as gate
    from segue.patterns.graph import Graph as Graph
    from segue.patterns.graph import GraphFailed as GraphFailed
    from segue.patterns.graph import GraphResult as GraphResult
    from segue.patterns.loop import LoopResult as LoopResult
    from segue.patterns.loop import loop as loop
    from segue.patterns.pipeline import PipelineResult as PipelineResult
    from segue.patterns.pipeline import Stage as Stage
    from segue.patterns.pipeline import pipeline as pipeline
    from segue.patterns.verify import Verification as Verification
    from segue.patterns.verify import verify as verify
    from segue.workspace.commands import CommandFailed as CommandFailed
    from segue.workspace.commands import Completed as Completed
    from segue.workspace.directory import cwd as cwd
    from segue.workspace.git import GitError as GitError
    from segue.workspace.merging import MergeFailed as MergeFailed
    from segue.workspace.services import Service as Service
    from segue.workspace.services import ServiceFailed as ServiceFailed
    from segue.workspace.services import service as service
    from segue.workspace.sh import sh as sh
    from segue.workspace.worktrees import Worktree as Worktree
    from segue.workspace.worktrees import worktree as worktree
else:
    _NAMES = {
        "agents.agent": "Agent agent",
        "agents.errors": "AgentCrashed AgentError AgentMissing ConversationLost InvalidAnswer LimitReached "
        "NotLoggedIn OutOfScope PermissionDenied Stuck TooManyToolCalls Unsupported",
        "agents.tools": "mcp_server",
        "agents.turn": "Reply",
        "building.flow": "build",
        "building.outcome": "BuildFailed BuildResult",
        "core.errors": "BudgetExceeded JournalError NotRecordable RunBusy SegueError StartFailed TimedOut UsageError "
        "WorkerFailed",
        "core.functions": "step",
        "core.limiting": "budget",
        "core.narration": "log phase report",
        "core.parallel": "Failure ParallelFailed parallel",
        "core.runs": "Run RunUnfinished",
        "core.spawning": "Spawned spawn",
        "core.usage": "Usage",
        "core.waits": "ask sleep",
        "flows": "Flow flow",
        "patterns.as_agent": "as_agent",
        "patterns.converge": "Convergence Finding converge",
        "patterns.gate": "Gate GateFailed gate",
        "patterns.graph": "Graph GraphFailed GraphResult",
        "patterns.loop": "LoopResult loop",
        "patterns.pipeline": "PipelineResult Stage pipeline",
        "patterns.verify": "Verification verify",
        "workspace.commands": "CommandFailed Completed",
        "workspace.sh": "sh",
        "workspace.directory": "cwd",
        "workspace.git": "GitError",
        "workspace.merging": "MergeFailed",
        "workspace.services": "Service ServiceFailed service",
        "workspace.worktrees": "Worktree worktree",
    }
    _MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}
    __all__ = sorted([*_MODULES, "notes"])

    def __getattr__(name: str) -> object:
        if name == "notes":
            return import_module("segue.notes")
        if name not in _MODULES:
            raise AttributeError(f"module 'segue' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"segue.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
