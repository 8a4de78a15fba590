"""Checks the kernels in this folder against their stored results, and times them beside PyTorch.

It needs the CUDA driver and PyTorch. `bundle.py` writes the folder. One case of each kernel comes
first, then the timed cases, and then the rest. They run in a child process, which is replaced
after a hang, a CUDA error or a crash.
"""

import argparse
import contextlib
import json
import os
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path
from typing import IO, Any, NamedTuple

#: A case of `cases.json`, or a line of `results.jsonl`.
Entry = dict[str, Any]

FOLDER = Path(__file__).resolve().parent
#: Tells the worker's answers from whatever else it prints.
ANSWER = "answer: "
#: Importing PyTorch from a cold disk is slow.
START_SECONDS = 120
#: The outcomes after which the worker cannot go on.
FATAL = ("error", "hang", "crash")


class Step(NamedTuple):
    #: "check", "time", or a tool of compute-sanitizer.
    action: str
    case: Entry
    targets: list[str]

    def get_kernel(self) -> tuple[str, str]:
        return self.case["kernel"], self.targets[0].partition(":")[0]


class Worker:
    def __init__(self, wrapper: list[str], scratch: str, log: IO[str]) -> None:
        self.log = log
        self.answers: queue.Queue[Entry | None] = queue.Queue()
        # PyTorch's allocator would hide an access past a tensor's end from the sanitizer.
        environment = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if wrapper else {}
        self.process: Any = subprocess.Popen(
            [*wrapper, sys.executable, "-X", "faulthandler", FOLDER / "worker.py", scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | environment,
            bufsize=1,
            errors="replace",
            process_group=0,
        )
        self.reader = threading.Thread(target=self.read_output, daemon=True)
        self.reader.start()

    def read_output(self) -> None:
        for line in self.process.stdout:
            if line.startswith(ANSWER):
                self.answers.put(json.loads(line.removeprefix(ANSWER)))
            elif line.strip():
                self.log.write(line)
        self.answers.put(None)

    def await_answer(self, seconds: float) -> Entry:
        try:
            answer = self.answers.get(timeout=seconds)
        except queue.Empty:
            return {"status": "hang", "detail": f"no answer in {seconds:.0f} s"}
        return answer or {"status": "crash", "detail": f"exit status {self.stop(seconds)}"}

    def run(self, step: Step, seconds: float) -> Entry:
        self.log.write(f"> {step.action} {step.case['name']}, {' '.join(step.targets)}\n")
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps(step) + "\n")
        return self.await_answer(seconds)

    def stop(self, patience: float) -> int | None:
        """Lets the worker end by itself within `patience` seconds, and returns its exit status."""
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        try:
            self.process.wait(patience)
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, signal.SIGKILL)
        # The driver may take a while to let go of a process whose kernel hangs.
        self.reader.join(10)
        status: int | None = self.process.poll()
        return status


class Check:
    def __init__(self, output: Path, scratch: str, deadline: float, seconds: float) -> None:
        output.mkdir(parents=True, exist_ok=True)
        self.log = (output / "log.txt").open("w", buffering=1)
        self.results = (output / "results.jsonl").open("w", buffering=1)
        self.scratch, self.deadline, self.end = scratch, deadline, time.monotonic() + seconds
        self.records: list[Entry] = []
        self.worker: Worker | None = None
        self.host = ""

    def record(self, action: str, name: str, targets: list[str], outcome: Entry) -> None:
        self.records.append({"step": action, "case": name, "targets": targets} | outcome)
        self.results.write(json.dumps(self.records[-1]) + "\n")
        print(f"{outcome['status']}: {action} {name}, {' '.join(targets)}", flush=True)

    def has_passed(self, case: Entry, target: str) -> bool:
        wanted = {"step": "check", "case": case["name"], "targets": [target], "status": "ok"}
        return any(wanted.items() <= record.items() for record in self.records)

    def run_step(self, step: Step, wrapper: list[str]) -> Entry:
        if time.monotonic() > self.end:
            return {"status": "not run", "detail": "the time was up"}
        if not self.worker:
            self.worker = Worker(wrapper, self.scratch, self.log)
            greeting = self.worker.await_answer(START_SECONDS)
            if greeting["status"] != "ok":
                raise SystemExit(f"the worker did not start ({greeting['detail']}); see log.txt")
            self.host = greeting["detail"]
        outcome = self.worker.run(step, self.deadline)
        if outcome["status"] in FATAL:
            self.stop_worker(0)
        return outcome

    def run(self, steps: list[Step], wrapper: list[str]) -> None:
        while steps:
            step = steps.pop(0)
            if step.action == "time":
                passed = [target for target in step.targets if self.has_passed(step.case, target)]
                if not passed:
                    continue
                step = step._replace(targets=passed)
            outcome = self.run_step(step, wrapper)
            work = {key: step.case[key] for key in ("operations", "moved_bytes")}
            fields = outcome | work if "seconds" in outcome else outcome
            self.record(step.action, step.case["name"], step.targets, fields)
            # The kernel's other cases may each take the whole deadline too, so they go last.
            if outcome["status"] == "hang":
                hung = step.get_kernel()
                steps.sort(key=lambda later: later.get_kernel() == hung)

    def sanitize(self, steps: list[Step], tool: str) -> None:
        """The sanitizer gives one verdict, as it exits. The log shows which case it is about."""
        wrapper = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=9"]
        # The libraries check each of their calls to the driver, and PyTorch's kernels are not ours.
        wrapper += ["--report-api-errors=no", "--kernel-name", "kns=quantopt_kernel"]
        self.run([step._replace(action=tool) for step in steps], wrapper)
        if self.worker:
            status = self.stop_worker(self.deadline)
            verdict = "ok" if status == 0 else "reported"
            self.record(tool, "all", [], {"status": verdict, "detail": f"exit status {status}"})

    def stop_worker(self, patience: float) -> int | None:
        worker, self.worker = self.worker, None
        return worker.stop(patience) if worker else None


def plan(cases: list[Entry]) -> tuple[list[Step], list[Step]]:
    """Returns the first small case of each kernel on each target, and all the other steps."""
    first: dict[tuple[str, str], Step] = {}
    timed, rest = [], []
    for case in cases:
        checks = [Step("check", case, [target]) for target in case["libraries"]]
        if case["peer"] or case["moved_bytes"]:
            timed += [*checks, Step("time", case, list(case["libraries"]))]
        else:
            rest += [own for own in checks if first.setdefault(own.get_kernel(), own) is not own]
    newest_first = sorted(first.values(), key=lambda step: step.targets, reverse=True)
    return newest_first, timed + rest


def describe_times(record: Entry) -> list[str]:
    work = record["operations"] or record["moved_bytes"]
    unit = "TOP/s" if record["operations"] else "TB/s"
    rows = []
    for target, seconds in record["seconds"].items():
        rate = f"{work / seconds / 1e12:.4g} {unit}" if work else ""
        ratios = [f"{peer / seconds:.2f}x {name}" for name, peer in record["peer_seconds"].items()]
        beside = "; ".join(filter(None, [*ratios, record["detail"]]))
        rows.append(f"| {record['case']} | {target} | {seconds * 1e6:.1f} | {rate} | {beside} |")
    return rows


def summarize(records: list[Entry], host: str) -> str:
    lines = [host, "", "| Case | Target | us | Rate | Speed beside |", "| --- " * 5 + "|"]
    lines += [row for record in records if "seconds" in record for row in describe_times(record)]
    lines.append("")
    for record in records:
        if record["status"] not in ("ok", "skipped", "not run"):
            step = f"{record['step']} {record['case']}, {' '.join(record['targets'])}"
            lines.append(f"- {record['status']}: {step}: {record['detail']}")
    counts = Counter(record["status"] for record in records)
    return "\n".join([*lines, "", ", ".join(f"{n} {status}" for status, n in counts.items()), ""])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--output", type=Path, default=Path("results"), help="the folder for the three files")
    add("--only", default="", help="run the cases whose name matches this regular expression")
    add("--deadline", type=float, default=30, help="the seconds after which a step has hung")
    add("--minutes", type=float, default=8, help="start no step after this long")
    add(
        "--sanitize",
        nargs="+",
        choices=["memcheck", "racecheck", "synccheck"],
        help="run only the first case of each kernel, under these tools of compute-sanitizer",
    )
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    cases = json.loads((FOLDER / "cases.json").read_text())
    first, rest = plan([case for case in cases if re.search(args.only, case["name"])])
    # A worker whose kernel hangs must not outlive this process.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as scratch:
        check = Check(args.output, scratch, args.deadline, 60 * args.minutes)
        try:
            for tool in args.sanitize or []:
                check.sanitize(first, tool)
            if not args.sanitize:
                check.run(first + rest, [])
        finally:
            check.stop_worker(0)
            summary = summarize(check.records, check.host)
            (args.output / "results.md").write_text(summary)
            print(f"\n{summary}", end="")
    return int({record["status"] for record in check.records} - {"skipped"} != {"ok"})


if __name__ == "__main__":
    sys.exit(main())
