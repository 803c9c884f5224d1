"""The kernel table of an export, held against what the driver says of the same cubins."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

from step import Failure, Json, Step, job

# A kernel record never shows fewer, whatever the cubin and the driver say.
FEWEST_REGISTERS = 16


@dataclass
class Row:
    name: str
    threads: int
    cubins: list[Path]
    fields: Json


def kernel_table(resources: Path) -> list[Row]:
    if not (resources / "kernels.json").exists():
        raise Failure("the export has no kernels.json")
    return [
        Row(
            fields["name"],
            math.prod(fields["block"]),
            [resources / name for name in fields["candidate_cubins"]],
            fields,
        )
        for fields in json.loads((resources / "kernels.json").read_bytes())["kernels"]
    ]


def differences(row: Row, driver: Json) -> list[str]:
    if "error" in driver:
        return [f"{driver['error']} for {row.name} in {row.cubins[0].name}"]
    ours, theirs = (
        side | {"registers": max(side["registers"], FEWEST_REGISTERS)}
        for side in (row.fields, driver)
    )
    return [
        f"{key} {ours[key]}, not {theirs[key]}, for {row.threads} threads of {row.name}"
        for key in driver
        if ours[key] != theirs[key]
    ]


def check_against_driver(step: Step, rows: list[Row]) -> None:
    step.expect_none("kernels without a cubin", (row.name for row in rows if not row.cubins))
    # Candidates tie on all that the driver is asked, so the first stands for the rest.
    matched = [row for row in rows if row.cubins]
    step.expect(bool(matched), "no kernel has a cubin")
    questions = step.folder / "questions.json"
    questions.write_text(
        json.dumps(
            [
                [
                    str(row.cubins[0]),
                    row.fields["mangled_name"],
                    row.threads,
                    row.fields["dynamic_shared_bytes"],
                ]
                for row in matched
            ]
        )
    )
    answers = step.start("ask-driver", job("ask_driver", questions)).last_answer()["kernels"]
    pairs = zip(matched, answers, strict=True)
    step.expect_none("unlike the driver", (one for pair in pairs for one in differences(*pair)))
    step.notes.append(f"{len(matched)} of {len(rows)} rows of kernels.json asked of the driver")
