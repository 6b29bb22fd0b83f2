"""The result of one check."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "warn", "fail"]


@dataclass(frozen=True)
class CheckResult:
    """`warn` limits one use of flatview, and `fail` is a broken component. Both have a `remedy`."""

    name: str
    status: Status
    detail: str
    remedy: str = ""

    def to_json_dict(self) -> dict[str, str]:
        return {"check": self.name, "status": self.status, "detail": self.detail, "cure": self.remedy}


def create_result(
    name: str, passed: bool, detail: str, remedy: str, severity: Status = "fail"
) -> CheckResult:
    """Return an `ok` result if `passed`, else one with `severity` and `remedy`."""
    return CheckResult(name, "ok", detail) if passed else CheckResult(name, severity, detail, remedy)
