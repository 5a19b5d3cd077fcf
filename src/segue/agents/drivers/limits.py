"""Notices of a usage limit, and the time at which they say it lifts."""

from __future__ import annotations

import re
import time
from datetime import datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from segue.agents.errors import LimitReached

BRIEF_SECONDS = 5.0
"""How long an agent may wait out a rate limit by itself. A longer wait is Segue's to manage."""

_NOTICE = re.compile(
    r"you(['’]ve| have) (hit|reached|exceeded) your [^.\n]{0,40}limit"
    r"|you(['’]re| are) out of [^.\n]{0,20}(usage|credits)"
    r"|([\w-]+ ){1,4}limit (reached|exceeded)",
    re.IGNORECASE,
)
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}

_STAMP = re.compile(r"\|(\d{10})\b")
_DELAY = re.compile(r"(?:again|resets?) in ((?:\d+(?:\.\d+)? ?[a-z]+[ ,]*)+)")
_DELAY_PART = re.compile(r"(\d+(?:\.\d+)?) ?(ms|[smhd])")
_CLOCK = re.compile(
    r"(?:again|resets?)(?: at| on)? "
    rf"(?:(?P<month>{'|'.join(_MONTHS)})\w* (?P<day>\d+)[a-z]*,? (?:(?P<year>\d{{4}}),? )?(?:at )?)?"
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d))? ?(?P<half>[ap])m(?: \((?P<zone>[\w/+-]+)\))?",
    re.IGNORECASE,
)


def is_limit_notice(text: str) -> bool:
    """Ask this only of text that cost no tokens. A model may well write the same words."""
    return len(text) < 500 and _NOTICE.match(text.strip()) is not None


def limit_reached(title: str, notice: str, resets_at: float | None = None) -> LimitReached:
    return LimitReached(
        f"{title} reached a limit of its provider: {notice}\n"
        "Resume the run once the limit lifts, or with another agent or model.",
        resets_at or reset_time(notice, time.time()),
    )


def reset_time(notice: str, now: float) -> float | None:
    """Reads "resets 3pm (Europe/Paris)", "try again at Jan 5th, 2027 9:30 AM", "again in 20s" and so on."""
    if stamp := _STAMP.search(notice):
        return float(stamp[1])
    if (delay := _DELAY.search(notice)) and (parts := _DELAY_PART.findall(delay[1])):
        return now + sum(float(count) * _UNITS[unit] for count, unit in parts)
    if clock := _CLOCK.search(notice):
        try:
            return _next_such_time(clock, now)
        except (ValueError, KeyError, OSError):  # No such date, or no such zone on this machine.
            return None
    return None


def _next_such_time(clock: re.Match[str], now: float) -> float:
    zone: tzinfo | None = ZoneInfo(clock["zone"]) if clock["zone"] else None
    today = datetime.fromtimestamp(now, zone)
    hour = int(clock["hour"]) % 12 + (12 if clock["half"] in "pP" else 0)
    # The notice drops the seconds, so only the end of its minute is sure to be past the limit.
    moment = today.replace(hour=hour, minute=int(clock["minute"] or 0), second=59, microsecond=0)
    if clock["month"]:
        month = _MONTHS.index(clock["month"].lower()) + 1
        year = int(clock["year"] or today.year + (month < today.month))
        moment = moment.replace(year=year, month=month, day=int(clock["day"]))
    elif moment < today - timedelta(minutes=5):
        moment += timedelta(days=1)
    return moment.timestamp()
